"""Words pydantic's errors for people who know neither Python nor regular expressions. No message quotes a value."""

from pydantic_core import ErrorDetails

_KINDS = {
    "int_type int_parsing int_from_float": "a whole number",
    "float_type float_parsing decimal_type decimal_parsing finite_number": "a number",
    "bool_type bool_parsing": "true or false",
    "string_type string_unicode bytes_type": "text",
    "list_type tuple_type set_type frozen_set_type deque_type iterable_type": "a list, such as [a, b]",
    "dict_type mapping_type model_type model_attributes_type dataclass_type": "a mapping, such as {key: value}",
    "date_type date_parsing date_from_datetime_parsing date_from_datetime_inexact": "a date, such as 2030-01-31",
    "time_type time_parsing": "a time of day, such as 09:30",
    "datetime_type datetime_parsing datetime_from_date_parsing": "a date and time, such as 2030-01-31 09:30",
    "time_delta_type time_delta_parsing": "a duration, such as 30s, 10m or 1h30m",
    "url_type url_parsing url_syntax_violation": "a URL, such as https://example.com/path",
    "uuid_type uuid_parsing": "a UUID, such as 123e4567-e89b-42d3-a456-426614174000",
    "ip_any_address ip_v4_address ip_v6_address": "an IP address",
    "ip_any_network ip_v4_network ip_v6_network": "a network, such as 192.0.2.0/24",
    "json_type json_invalid": "JSON",
    "path_type": "a path",
    "none_required": "empty",
}
_OTHERS = {
    "missing missing_argument": "is required",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "multiple_of": "must be a multiple of {multiple_of}",
    "int_parsing_size": "has too many digits",
    "string_too_short bytes_too_short": "must have at least {min_length} character{s}",
    "string_too_long bytes_too_long url_too_long": "must have at most {max_length} character{s}",
    "too_short": "must have at least {min_length} item{s}",
    "too_long": "must have at most {max_length} item{s}",
    "string_pattern_mismatch": "is not in the form that is expected here",
    "enum literal_error": "must be {expected}",
    "url_scheme": "must be a URL that starts with {expected_schemes}",
    "uuid_version": "must be a UUID of version {expected_version}",
    "date_past datetime_past": "must be in the past",
    "date_future datetime_future": "must be in the future",
    "timezone_aware": "must have a time zone, as in 2030-01-31 09:30+01:00",
    "timezone_naive": "must not have a time zone",
    "decimal_max_digits": "must have at most {max_digits} digits",
    "decimal_max_places": "must have at most {decimal_places} digits after the point",
    "decimal_whole_digits": "must have at most {whole_digits} digits before the point",
    "union_tag_invalid": "its {discriminator} must be one of {expected_tags}",
    "union_tag_not_found": "needs the key {discriminator}",
    "invalid_key": "a key must be text",
    "set_item_not_hashable": "must not be a list or a mapping",
    "is_instance_of is_subclass_of callable_type": "takes a Python object, which cannot be given as data",
    "recursion_loop": "is nested too deeply",
}
KINDS = {name: kind for names, kind in _KINDS.items() for name in names.split()}
"""What a value must be, by the type of the error that says it is not."""
_TEMPLATES = {name: template for names, template in _OTHERS.items() for name in names.split()}


def message_of(error: ErrorDetails) -> str:
    name = error["type"]
    context = error.get("ctx", {})
    if name in KINDS:
        return f"must be {KINDS[name]}"
    if name in _TEMPLATES:
        # Pydantic counts the length of a secret as that of a collection.
        is_text = name.startswith("too_") and isinstance(error["input"], str)
        template = _TEMPLATES[f"string_{name}" if is_text else name]
        try:
            return template.format(**context, s="s" * (context.get("min_length", context.get("max_length")) != 1))
        except KeyError:  # A validator's own error may have the name of one of pydantic's.
            return error["msg"]
    if error["msg"].startswith("value is not a valid email address"):
        return "must be an email address, such as ann@example.com"
    message = error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    return message.replace("Input should", "must").replace("Input is not", "is not") or "is not valid"
