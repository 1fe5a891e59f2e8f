"""What goes in `Annotated[...]` to say how a field is stored."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import NDArray
from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, PydanticSchemaGenerationError
from pydantic_core import CoreSchema, core_schema

from typedrecord._errors import SchemaError
from typedrecord._types.annotations import unwrap
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.images import ImageHeader

Dims = tuple[int | None, ...]


class Marker:
    """The base of what goes in `Annotated[...]`. A marker is a frozen dataclass."""


class ArrayMarker(Marker):
    """A marker that only an array can have. All but `Shape` choose an encoding."""


def _check_keys(*keys: object) -> None:
    for key in keys:
        if not isinstance(key, str):
            raise SchemaError(f"a key is text, not {key!r}")


@dataclass(frozen=True)
class Key(Marker):
    """A marker that gives the key under which a field is stored, in place of its name.

    Args:
        name: the key. For a nested model it is the prefix of its fields' keys, and ``""`` adds
            none.
        join: what stands between that prefix and those keys, at every depth below this field. By
            default it is that of the field around this one, or ``"/"``.
        row_lengths: for a nested list, the keys of its row lengths from the outermost in. Its flat
            values are then stored under `name` itself.
        aliases: the keys to read the field from, in order, if a record has nothing under `name`.
            By default they are the field's `validation_alias`, or each of its `AliasChoices`.

    Raises:
        SchemaError: a key or `join` is not text.
    """

    name: str
    _: KW_ONLY
    join: str | None = None
    row_lengths: Sequence[str] = ()
    aliases: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for option in ("row_lengths",) if self.aliases is None else ("row_lengths", "aliases"):
            if not isinstance(given := getattr(self, option), list | tuple):
                raise SchemaError(f"{option} is a list of keys, not {given!r}")
            object.__setattr__(self, option, tuple(given))  # `typing` hashes it.
        join = "" if self.join is None else self.join
        _check_keys(self.name, join, *self.row_lengths, *self.aliases or ())


@dataclass(frozen=True, init=False, repr=False)
class Shape(ArrayMarker):
    """A marker that gives the dimensions of an array or an `EncodedImage`.

    Args:
        *dims: the length of each axis, or None for one that varies. A name, as in ``Shape("height",
            "width", 3)``, is that of an `int` field of the same model or of one around it. That
            field gives the length, so no shape is stored, and it must agree with the array when the
            record is written.
        key: store the shape under this key, and the values under the field's own.

    Raises:
        SchemaError: a dimension is not None, a positive integer or a field's name.
    """

    dims: tuple[int | str | None, ...]
    key: str | None

    def __init__(self, *dims: SupportsIndex | str | None, key: str | None = None) -> None:
        for dim in dims:
            is_name = isinstance(dim, str) and dim.isidentifier()
            if not (dim is None or is_name or (isinstance(dim, int | np.integer) and dim >= 1)):
                raise SchemaError(
                    f"Shape got {dim!r}: give each dimension as a positive integer, "
                    "the name of an int field, or None if it varies, as in Shape(None, 3)"
                )
        if key is not None:
            _check_keys(key)
        given = tuple(d if d is None or isinstance(d, str) else operator.index(d) for d in dims)
        object.__setattr__(self, "dims", given)
        object.__setattr__(self, "key", key)

    @functools.cached_property
    def _sizes(self) -> Dims:
        return tuple(None if isinstance(dim, str) else dim for dim in self.dims)

    def __repr__(self) -> str:
        key = [] if self.key is None else [f"key={self.key!r}"]
        return f"Shape({', '.join([*map(repr, self.dims), *key])})"

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._validate, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        described = handler(schema)
        for option in described.get("anyOf", [described]):
            if "items" in option:
                nested = option.pop("items")
                del option["type"]
                for dim in reversed(self._sizes):
                    size = {} if dim is None else {"minItems": dim, "maxItems": dim}
                    nested = {"type": "array", "items": nested, **size}
                option.update(nested)
        return described

    def _validate(self, value: Any) -> Any:
        if isinstance(value, EncodedImage):
            check_header(value._header, self._sizes)
            return value
        if not isinstance(value, np.ndarray) or value.shape == self.dims:
            return value
        return fit_shape(value, self._sizes)


def sizes_in(shape: Shape) -> Dims:
    """A shape's dimensions, with None for each name."""
    return shape._sizes


def fit_shape(array: NDArray[Any], dims: Dims) -> NDArray[Any]:
    if array.size == 0:  # `[]` cannot spell the shape (0, 3).
        array = array.reshape(array.shape + tuple(dim or 0 for dim in dims[array.ndim :]))
    check_shape(array.shape, dims)
    return array


@functools.lru_cache(maxsize=64)  # A dataset's images mostly have the same header.
def check_header(header: ImageHeader, declared: Dims) -> None:
    # A shape of two axes fits a grey image, or one whose pixels are indices into a palette.
    is_flat = len(declared) == 2 and (header.channels == 1 or header.has_palette)
    check_shape(header[1:3] if is_flat else header[1:4], declared)


def check_shape(found: tuple[int, ...], declared: Dims) -> None:
    if len(found) == len(declared):
        for size, dim in zip(found, declared, strict=True):
            if dim is not None and size != dim:
                break
        else:
            return
    hint = "; an array is 1-D unless it has a Shape" if declared == (None,) else ""
    raise ValueError(f"expected shape {declared}, got {found}{hint}")


@dataclass(frozen=True)
class Steps(Marker):
    """A marker that stores a list or an array as a feature list, with a step for each item.

    A record that has such a field is a SequenceExample, and its other fields are the context.
    """


@dataclass(frozen=True, repr=False, kw_only=True)
class Raw(ArrayMarker):
    """A marker that stores an array as one little-endian, row-major buffer.

    Args:
        compression: "zlib" to store the buffer as one zlib stream.

    Raises:
        SchemaError: `compression` is neither "zlib" nor None.
    """

    compression: Literal["zlib"] | None = None

    def __post_init__(self) -> None:
        if self.compression not in (None, "zlib"):
            raise SchemaError(f"Raw got {self.compression!r}: the compression is 'zlib' or None")

    def __repr__(self) -> str:
        return f"Raw(compression={self.compression!r})" if self.compression else "Raw()"


@dataclass(frozen=True)
class SerializedTensor(ArrayMarker):
    """A marker that stores an array, with its dtype and shape, as `tf.io.serialize_tensor` does."""


OTHER_COLOUR_MODES = ("RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB")  # In Pillow.


@dataclass(frozen=True)
class Image(ArrayMarker):
    """A marker that stores an array of pixels as an image file. It needs the `image` extra.

    Reading takes PNG, JPEG, WebP, BMP and GIF, and converts to the channels in the field's `Shape`.

    Args:
        format: what to write: "png", or "jpeg", which is lossy.

    Raises:
        SchemaError: `format` is anything else.
    """

    format: Literal["png", "jpeg"] = "png"

    def __post_init__(self) -> None:
        name = str(self.format).lower().replace("jpg", "jpeg")
        if name not in ("png", "jpeg"):
            raise SchemaError(f"Image got {self.format!r}: the format is 'png' or 'jpeg'")
        object.__setattr__(self, "format", name)

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(_check_colours, handler(source))


def _check_colours(value: Any) -> Any:
    if getattr(value, "mode", None) in OTHER_COLOUR_MODES:
        raise ValueError(
            f"a {value.mode} image's channels would be taken for RGB: call image.convert('RGB')"
        )
    return value


@dataclass(frozen=True)
class Via(Marker):
    """A marker that stores a field of any type by converting it to one that can be stored.

    A writer refuses a value that does not come back equal from the two functions. An exception from
    either of them becomes an `EncodeError` or a `DecodeError` that names the field.

    Args:
        wire_type: the annotation of what is stored, such as `int` or ``list[str]``.
        pack: converts the field's value to `wire_type`.
        unpack: converts it back.
    """

    wire_type: Any
    _: KW_ONLY
    pack: Callable[[Any], Any]
    unpack: Callable[[Any], Any]

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        try:
            return handler(source)
        except PydanticSchemaGenerationError:
            parts = unwrap(source)
        # Pydantic does not know the class. It takes instances in Python, and the wire type in JSON.
        classes = tuple(getattr(option, "__origin__", option) for option in parts.options)
        wire = handler.generate_schema(self.wire_type)
        schema = core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(self.unpack, wire),
            python_schema=core_schema.is_instance_schema(classes),
            serialization=core_schema.plain_serializer_function_ser_schema(
                self.pack, return_schema=wire, when_used="json"
            ),
        )
        return core_schema.nullable_schema(schema) if parts.optional else schema


@dataclass(frozen=True)
class AsJson(Marker):
    """A marker that stores a whole field as pydantic's JSON, in one bytes value.

    A writer refuses a value that would come back from its JSON as another.
    """


class HidingMarker(Marker):
    """A marker that decides about a value that its class excludes or masks."""


@dataclass(frozen=True)
class Skip(HidingMarker):
    """A marker for a field that is neither written nor read, and so always takes its default."""


@dataclass(frozen=True)
class Keep(HidingMarker):
    """A marker that stores a field as it is, though its class excludes or masks it or a part of it.

    Whoever can read the file can then read the value.
    """


CHECKS = (Shape._validate, _check_colours)  # The validators that this module gives to pydantic.
