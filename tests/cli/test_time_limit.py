"""The default time limit of the commands, under a fake time source."""

import json

import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from fairopt.solvers.deadline import Deadline

VALUES = "name,house,car,ring,desk\nAnn,60,30,10,4\nBo,10,20,9,7\nCy,25,5,11,8\n"
SPEC = "import fairopt as fo\nspec = fo.Spec(fo.Division(), maximize=fo.total_value)\n"
DIVIDE = "divide values.csv --objective leximin --require ef1"


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "values.csv").write_text(VALUES)
    (tmp_path / "spec.py").write_text(SPEC)
    return lambda arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def slow_solver(monkeypatch):
    """Advance the time by 100 seconds in each solver run."""
    run_interruptibly, durations = Deadline.run_interruptibly, []

    def run_solver(self, *arguments):
        durations.append(100.0)
        return run_interruptibly(self, *arguments)

    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: sum(durations)))
    monkeypatch.setattr(Deadline, "run_interruptibly", run_solver)


@pytest.mark.parametrize(
    "command", [DIVIDE, "select values.csv --size 1", "solve spec.py values.csv"]
)
@pytest.mark.parametrize(
    ("option", "expected"), [("", 60), ("--time-limit 900", 900), ("--time-limit inf", None)]
)
def test_time_limit_is_passed_to_solve(command, option, expected, run_command, monkeypatch):
    solve, time_limits = fo.solve, []

    def record_time_limit(*arguments, **options):
        time_limits.append(options["time_limit"])
        return solve(*arguments, **options)

    monkeypatch.setattr(fo, "solve", record_time_limit)
    assert run_command(f"{command} {option}").exit_code == 0
    assert time_limits == [expected]


def test_default_timeout_is_marked_and_names_the_option(run_command, slow_solver):
    result = run_command(DIVIDE)
    text = " ".join(result.stdout.split())
    assert result.exit_code == 0
    assert text.startswith("Feasible:")
    assert "time limit of 60 s" in text
    assert "Raise --time-limit" in text
    assert json.loads(run_command(f"{DIVIDE} --json").stdout)["status"] == "feasible"


def test_infinite_time_limit_proves_optimality(run_command, slow_solver):
    assert run_command(f"{DIVIDE} --time-limit inf").stdout.startswith("Optimal:")


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "never"])
def test_invalid_time_limit_is_rejected(seconds, run_command):
    result = run_command(f"{DIVIDE} --time-limit {seconds}")
    assert result.exit_code == 2
    assert "--time-limit" in result.stderr
