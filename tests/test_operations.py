from benchmarks.operations import OPERATIONS, without_a_row


def test_the_benchmark_times_every_command_and_method():
    assert without_a_row(OPERATIONS) == []


def test_a_command_or_method_without_a_row_is_noticed():
    left_out = ["CandidatesModel.save", "Model.explain", "Study.propose", "tuner clean"]
    assert without_a_row(row for row in OPERATIONS if row.name not in left_out) == left_out
