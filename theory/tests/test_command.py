import json
from pathlib import Path

import pytest

from egs_theory import Outcome, claims

pytestmark = pytest.mark.slow


@pytest.fixture
def _cached(ledger, monkeypatch):
    monkeypatch.setattr(claims.ledger, "verify", lambda *ids, **options: ledger)


@pytest.mark.usefixtures("_cached")
def test_the_summary_leads_with_the_properties_and_writes_the_report(egs_verify):
    code, out, _ = egs_verify()
    assert code == 0
    assert out.index("Property 1") < out.index("Property 4") < out.index("Equations")
    assert "anonymous submission" in " ".join(out.split())
    assert "<math" in Path("egs-out/verify/report.html").read_text(encoding="utf-8")
    assert json.loads(Path("egs-out/verify/claims.json").read_bytes())["format_version"] == 1


@pytest.mark.usefixtures("_cached")
def test_an_unwritable_default_folder_costs_only_the_files(egs_verify):
    Path("egs-out").touch()
    code, out, err = egs_verify()
    assert (code, "Property 1" in out, "--out" in err) == (0, True, True)


@pytest.mark.usefixtures("_cached")
def test_every_claim_can_be_explained(egs_verify, ledger):
    code, out, _ = egs_verify("N1")
    assert code == 0
    assert all(f"{result.id} {result.verdict}" in out for result in ledger)


def test_one_claim_comes_with_a_script_that_runs(egs_verify, capfd):
    code, out, _ = egs_verify("p4.a")
    assert (code, out.split()[:2]) == (0, ["P4.a", "false"])
    exec(out.partition("run this with Python:")[2], {})
    assert "-399/8000" in capfd.readouterr().out
    assert not list(Path().iterdir())


def test_json_is_all_that_is_printed(egs_verify):
    code, out, _ = egs_verify("P1.a", "N2", "--json", "--out", "here")
    verdicts = [(claim["id"], claim["verdict"]) for claim in json.loads(out)["claims"]]
    assert (code, verdicts) == (0, [("P1.a", "premise"), ("N2", "true")])
    assert sorted(path.name for path in Path("here").iterdir()) == ["claims.json", "report.html"]


def _out_of_time(inquiry):
    return Outcome("undecided", "There was no answer within the time limit.")


def test_an_undecided_claim_fails_the_command(egs_verify, monkeypatch):
    monkeypatch.setattr("egs_theory._engine.inquiry.Inquiry.outcome", _out_of_time)
    code, out, _ = egs_verify("P2.a")
    assert (code, "undecided" in out) == (1, True)


def test_a_noisy_implementation_leaves_the_json_clean(egs_verify, step_source):
    Path("sibling_of_mine.py").write_text("print('importing')")
    source = step_source("import os, sibling_of_mine; print('[bold]hi'); os.write(1, b'raw')")
    Path("my step.py").write_text("\ufeff" + source, encoding="utf-8", newline="\r\n")
    code, out, err = egs_verify("--implementation", "my step.py:step", "--json", "--out", "here")
    assert (code, json.loads(out)["passed"]) == (0, True)
    assert "raw" in err
    assert json.loads(Path("here/conformance.json").read_bytes()) == json.loads(out)


@pytest.mark.parametrize(
    ("edit", "words"), [("beta = 1 - beta", "Eq. 5"), ("raise SystemExit(0)", "SystemExit")]
)
def test_a_wrong_implementation_fails_the_command(egs_verify, step_source, edit, words):
    Path("mine.py").write_text(step_source(edit))
    code, out, _ = egs_verify("--implementation", "mine.py:step")
    assert (code, words in out, "weight = np.array(" in out) == (1, True, True)


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        ("", ["P9.z"], "no claim 'P9.z'"),
        ("", ["--timeout", "0"], "timeout"),
        ("", ["--out", "mine.py"], "is a file"),
        ("", ["P1", "--implementation", "mine.py:step"], "not both"),
        ("", ["--implementation", "mine.py"], "FILE.py:FUNCTION"),
        ("", ["--implementation", "absent.py:step"], "Cannot read"),
        ("", ["--implementation", ".:step"], "Cannot read"),
        ("def other(): ...", ["--implementation", "mine.py:step"], "It defines: other"),
        ("step = 3", ["--implementation", "mine.py:step"], "no function step"),
        ("def step(", ["--implementation", "mine.py:step"], "SyntaxError"),
        ("import not_installed", ["--implementation", "mine.py:step"], "(line 1 of "),
        ("raise SystemExit(0)", ["--implementation", "mine.py:step"], "SystemExit"),
    ],
)
def test_bad_input_gets_one_message(egs_verify, source, arguments, words):
    Path("mine.py").write_text(source)
    code, out, err = egs_verify(*arguments)
    assert (code, out) == (2, "")
    assert words in err
    assert "Traceback" not in err
