"""How a reason names the items that failed."""

from steadybeat.executors.runtime.failed_parts import FailedPart, named_in


def test_long_items_with_a_common_start_can_be_told_apart():
    parts = [FailedPart(f"s3://{'folder/' * 30}{name}.csv", "gone") for name in "ab"]
    shown = '"s3://folder/folder/folder/folder/fold...lder/folder/folder/folder/folder/%s.csv" (gone)'
    assert named_in("Failed", parts, 2) == f"Failed. Failed items: {shown % 'a'}; {shown % 'b'}"
