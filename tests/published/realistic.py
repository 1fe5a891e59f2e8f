"""Records as the users of five published packages hold them. Each function imports its package.

`RECORDS` maps a name to the function that makes the record.
"""

RECORDS = {}

ANSWER = (
    "Tides are mostly the Moon's doing. Its pull is stronger on the near side of the Earth than on "
    "the far side, which stretches the oceans into two bulges. A coast passes through both each "
    "day, and so has two high tides, about twelve hours and twenty-five minutes apart."
)
ARGUMENTS = '{"harbour":"Bergen","date":"2026-03-14"}'
PARAMETERS = {
    "type": "object",
    "properties": {"harbour": {"type": "string"}, "date": {"type": "string", "format": "date"}},
    "required": ["harbour", "date"],
    "additionalProperties": False,
}


def record(make):
    RECORDS[make.__name__] = make
    return make


def _completion(message, finish_reason):
    from openai.types.chat import ChatCompletion

    return ChatCompletion(
        id="chatcmpl-Bq4mT7xk2LwZr9VdHs0aYcE1nPfUj",
        object="chat.completion",
        created=1773480000,
        model="gpt-4.1-2025-04-14",
        choices=[{"index": 0, "message": message, "finish_reason": finish_reason}],
        service_tier="default",
        system_fingerprint="fp_7c1d90ab3e",
        usage={
            "prompt_tokens": 31,
            "completion_tokens": 64,
            "total_tokens": 95,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        },
    )


@record
def openai_completion():
    return _completion({"role": "assistant", "content": ANSWER, "annotations": []}, "stop")


@record
def openai_tool_call():
    function = {"name": "tide_table", "arguments": ARGUMENTS}
    call = {"id": "call_Zk3v8QpL0sWn5RtYb2Hd", "type": "function", "function": function}
    return _completion({"role": "assistant", "tool_calls": [call]}, "tool_calls")


@record
def openai_chunk():
    from openai.types.chat import ChatCompletionChunk

    return ChatCompletionChunk(
        id="chatcmpl-Bq4mT7xk2LwZr9VdHs0aYcE1nPfUj",
        object="chat.completion.chunk",
        created=1773480000,
        model="gpt-4.1-2025-04-14",
        system_fingerprint="fp_7c1d90ab3e",
        choices=[{"index": 0, "delta": {"content": " tides"}}],
    )


def _response(output, tools):
    from openai.types.responses import Response

    return Response(
        id="resp_0a7f3c5e91b24d68a0c4e7f2b95d1836",
        object="response",
        created_at=1773480000.0,
        model="gpt-4.1-2025-04-14",
        status="completed",
        instructions="Answer in plain words.",
        output=output,
        tools=tools,
        tool_choice="auto",
        parallel_tool_calls=True,
        temperature=0.7,
        top_p=1.0,
        metadata={},
        text={"format": {"type": "text"}},
        truncation="disabled",
        usage={
            "input_tokens": 31,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 64,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 95,
        },
    )


@record
def openai_response():
    content = [{"type": "output_text", "text": ANSWER, "annotations": []}]
    message = {"id": "msg_51c8e0d7a3f94b26", "role": "assistant", "status": "completed"}
    return _response([{**message, "type": "message", "content": content}], [])


@record
def openai_response_with_tools():
    summary = [{"type": "summary_text", "text": "The user wants a time, so I need the table."}]
    thought = {"id": "rs_9e2b47c1d05a8f63", "type": "reasoning", "summary": summary}
    call = {"type": "function_call", "call_id": "call_Zk3v8QpL0sWn5RtYb2Hd", "name": "tide_table"}
    tool = {"type": "function", "name": "tide_table", "parameters": PARAMETERS, "strict": True}
    return _response([thought, {**call, "arguments": ARGUMENTS, "status": "completed"}], [tool])


@record
def openai_embedding():
    from openai.types import CreateEmbeddingResponse

    vector = [round((n * 7919 % 2003 - 1001) / 20011, 9) for n in range(256)]
    return CreateEmbeddingResponse(
        object="list",
        model="text-embedding-3-small",
        data=[{"object": "embedding", "index": 0, "embedding": vector}],
        usage={"prompt_tokens": 8, "total_tokens": 8},
    )


def _message(content, stop_reason):
    from anthropic.types import Message

    return Message(
        id="msg_01Hq7TzK4cWn2XbRv9LdYe5S",
        type="message",
        role="assistant",
        model="claude-sonnet-4-5",
        content=content,
        stop_reason=stop_reason,
        usage={
            "input_tokens": 31,
            "output_tokens": 64,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "service_tier": "standard",
        },
    )


@record
def anthropic_message():
    return _message([{"type": "text", "text": ANSWER}], "end_turn")


@record
def anthropic_tool_use():
    thought = {"type": "thinking", "thinking": "I need the table.", "signature": "EqQBCkgIAhAB" * 8}
    call = {"type": "tool_use", "id": "toolu_01Vb6NfJ3mQx8GsAe4TkPz7C", "name": "tide_table"}
    call["input"] = {"harbour": "Bergen", "date": "2026-03-14"}
    return _message([thought, {"type": "text", "text": "I will look it up."}, call], "tool_use")


@record
def langchain_ai_message():
    from langchain_core.messages import AIMessage

    return AIMessage(
        content=ANSWER,
        id="run-3f6c1a52-8d0e-4b7a-9c41-e5b2d7f09a68-0",
        response_metadata={"model_name": "gpt-4.1-2025-04-14", "finish_reason": "tool_calls"},
        tool_calls=[{"name": "tide_table", "args": {"harbour": "Bergen"}, "id": "call_Zk3v8QpL"}],
        usage_metadata={"input_tokens": 31, "output_tokens": 64, "total_tokens": 95},
    )


@record
def langchain_document():
    from langchain_core.documents import Document

    metadata = {"source": "notes/tides.pdf", "page": 12, "score": 0.83}
    return Document(id="tides-12-3", page_content=ANSWER, metadata=metadata)


@record
def langchain_conversation():
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
    from langchain_core.prompt_values import ChatPromptValueConcrete

    question = HumanMessage("Why are there two high tides a day?")
    messages = [SystemMessage("Answer in plain words."), question, AIMessage(ANSWER)]
    return ChatPromptValueConcrete(messages=messages)


def _harbour(n):
    point = {"type": "Point", "coordinates": [5.3221 + n / 8, 60.3913 - n / 16]}
    properties = {"name": f"Harbour {n}", "berths": 4 + n, "tidal": n % 2 == 0}
    return {"type": "Feature", "id": n, "geometry": point, "properties": properties}


@record
def geojson_feature():
    from geojson_pydantic import Feature

    ring = [[round(5.3 + n * 0.0137, 6), round(60.4 + n * n % 7 * 0.0113, 6)] for n in range(12)]
    polygon = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    return Feature(type="Feature", id="bay-7", geometry=polygon, properties={"name": "Inner bay"})


@record
def geojson_collection():
    from geojson_pydantic import FeatureCollection

    return FeatureCollection(type="FeatureCollection", features=list(map(_harbour, range(10))))


def _concept(system, code, display):
    return {"coding": [{"system": system, "code": code, "display": display}], "text": display}


@record
def fhir_patient():
    from fhir.resources.patient import Patient

    return Patient(
        id="example-1",
        meta={"versionId": "3", "lastUpdated": "2026-03-14T09:20:00+01:00"},
        identifier=[{"use": "usual", "system": "https://example.org/mrn", "value": "004217"}],
        active=True,
        name=[{"use": "official", "family": "Example", "given": ["Test", "Only"]}],
        telecom=[{"system": "email", "value": "test@example.org", "use": "home"}],
        gender="female",
        birthDate="1984-07-02",
        address=[{"line": ["1 Example Street"], "city": "Bergen", "country": "NO"}],
    )


@record
def fhir_observation():
    from fhir.resources.observation import Observation

    categories = "http://terminology.hl7.org/CodeSystem/observation-category"
    return Observation(
        id="weight-1",
        status="final",
        category=[_concept(categories, "vital-signs", "Vital Signs")],
        code=_concept("http://loinc.org", "29463-7", "Body weight"),
        subject={"reference": "Patient/example-1"},
        effectiveDateTime="2026-03-14T09:20:00+01:00",
        valueQuantity={"value": 67.5, "unit": "kg", "system": "http://unitsofmeasure.org"},
    )


@record
def fhir_bundle():
    from fhir.resources.bundle import Bundle

    resources = [fhir_patient(), fhir_observation()]
    entries = [{"fullUrl": f"https://example.org/{one.id}", "resource": one} for one in resources]
    return Bundle(id="visit-1", type="collection", entry=entries)
