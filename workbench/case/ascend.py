"""The numbers that CANN gives to dtypes and to formats."""

# Each dtype's number in a dump's header, then in ACL and GE.
_DTYPES = {
    "float32": (1, 0), "float16": (2, 1), "int8": (3, 2), "uint8": (4, 4), "int16": (5, 6), "uint16": (6, 7),
    "int32": (7, 3), "int64": (8, 9), "uint32": (9, 8), "uint64": (10, 10), "bool": (11, 12), "float64": (12, 11),
    "complex64": (16, 16), "complex128": (17, 17), "bfloat16": (27, 27), "int4": (28, 29), "uint1": (29, 30),
    "int2": (30, 31), "uint2": (31, 32), "complex32": (32, 33), "hifloat8": (33, 34), "float8_e5m2": (34, 35),
    "float8_e4m3fn": (35, 36), "float8_e8m0fnu": (36, 37), "float6_e3m2fn": (37, 38), "float6_e2m3fn": (38, 39),
    "float4_e2m1fn": (39, 40), "float4_e1m2": (40, 41), "hifloat4": (41, 42),
}  # fmt: skip
DUMP_DTYPES = {number: name for name, (number, _) in _DTYPES.items()}
ACL_DTYPES = {number: name for name, (_, number) in _DTYPES.items()}
ACL_NUMBERS = {name: number for number, name in ACL_DTYPES.items()}
FORMAT_NUMBERS = {
    "NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "CHWN": 14, "HWCN": 16, "NDHWC": 27, "FRACTAL_NZ": 29,
    "NCDHW": 30, "DHWCN": 31, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33, "CN": 34, "NC": 35, "DHWNC": 36, "NCL": 47,
}  # fmt: skip
_FORMATS = {number: name for name, number in FORMAT_NUMBERS.items()}


def format_named(number: int) -> str:
    return _FORMATS.get(number & 0xFF, f"format {number & 0xFF}")


def is_plain(layout: str) -> bool:
    """Whether a format's name only labels the axes of a row-major tensor."""
    return layout.isalpha() and layout not in ("MD", "YUV")
