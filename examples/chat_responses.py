"""Store an SDK's chat responses as they are, and query them with DuckDB."""

import duckdb
from openai.types.chat import ChatCompletion

import typedrecord as tr
from typedrecord.arrow import scan


def response(number: int) -> ChatCompletion:
    """Stands in for `client.chat.completions.create(...)`, so that no key is needed."""
    call = {"name": "tide_table", "arguments": '{"harbour": "Bergen"}'}
    tool_calls = [{"id": f"call_{number}", "type": "function", "function": call}]
    answer = {"message": {"role": "assistant", "content": "At noon."}, "finish_reason": "stop"}
    if number % 5 == 0:
        message = {"role": "assistant", "tool_calls": tool_calls}
        answer = {"message": message, "finish_reason": "tool_calls"}
    return ChatCompletion.model_validate(
        {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 1_773_480_000 + number,
            "model": "large" if number % 4 == 0 else "small",
            "choices": [{"index": 0, **answer}],
            "usage": {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25},
        }
    )


with tr.Writer("responses.tfrecord", ChatCompletion) as writer:
    for number in range(100):
        writer.write(response(number))

assert next(iter(tr.Reader("responses.tfrecord", ChatCompletion))) == response(0)

responses = scan("responses.tfrecord", ChatCompletion)
query = """
    select model, count(*), sum(usage.total_tokens), count(choices[1].message.tool_calls)
    from responses group by model order by model
"""
for model, count, tokens, with_tools in duckdb.execute(query).fetchall():
    print(f"{model}: {count} responses, {tokens} tokens, {with_tools} call a tool")
