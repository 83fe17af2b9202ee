"""The ledger of the EGS paper: its verdicts are fair, and follow from their checks."""

import json
import math
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import pytest

from egs import reference
from egs_experiments import recipes
from egs_synthetic.claims import SECTIONS
from egs_synthetic.studies import STUDIES
from egs_theory import Positive, Real, Row, given, html_report, verify
from egs_theory.claims import (
    CLAIMS,
    free_energy,
    gate,
    printed,
    property1,
    property2,
    property2_inertia,
    property4,
)
from egs_theory.claims._checks import (
    Arithmetic,
    Attained,
    Counterexample,
    Identity,
    Proof,
    Search,
    Witness,
)
from egs_theory.claims._manual import markdown_report
from egs_theory.claims._replay import ONES, replay, twin
from egs_theory.claims._terms import Formula
from egs_theory.ledger import Claim

pytestmark = pytest.mark.slow

REPLAYS = [
    pytest.param(claim, check, id=f"{claim.id}-{check.example.__name__}")
    for claim in CLAIMS.values()
    for check in claim.every_check
    if isinstance(check, Counterexample | Witness | Attained)
]


def with_replay(check, other_replay):
    return replace(check, example=lambda _: check.example(other_replay))


def test_every_verdict_is_the_expected_one(ledger):
    assert [result.surprise for result in ledger.unexpected] == []
    assert "undecided" not in ledger.counts


def test_the_headline_counts_each_error_once_and_every_claim_somewhere(ledger):
    headline = ledger.headline.to_dict()
    assert headline["errors"] == [["P4.a", "P4.b", "E10.a"], ["P4.e"]]
    assert sum([*headline["distinct"].values(), *headline["apart"].values()]) == len(CLAIMS)
    assert (headline["apart"]["typo"], headline["apart"]["ours"]) == (5, 5)


def test_like_claims_get_like_verdicts(ledger):
    assert {ledger[name].verdict for name in ("P1.a", "P1.f", "P2.e", "P3.a")} == {"premise"}
    assert all(ledger[result.same_as or result.id].verdict == result.verdict for result in ledger)


def test_a_false_claim_fails_on_every_reading_and_within_the_papers_ranges(ledger):
    ranges = {"alpha": ("0.005", "0.15"), "beta": ("0.6", "0.999"), "q": ("10", "20")}
    for result in (result for result in ledger if result.verdict == "false"):
        assert all(reading.verdict == "false" for reading in result.readings)
        for run in (run for finding in result.checks for run in finding.runs):
            for name, (low, high) in ranges.items():
                assert Fraction(low) <= Fraction(run["settings"][name]) <= Fraction(high)


def test_each_verdict_comes_with_what_backs_it(ledger):
    for result in ledger:
        declared = result.verdict in ("vacuous", "empirical", "note")
        assert (result.decided_by == "judgement") == declared
        assert declared or result.strength
        if result.verdict in ("false", "premise"):
            assert result.counterexample
            assert result.repair_checks
            assert result.strength != "tested only"
        assert result.study or result.verdict != "empirical"
    assert {r.id for r in ledger if r.error == "probable typo"} == {
        "E1",
        "E5.b",
        "T2.a",
        "T5",
        "T6.b",
    }


def test_each_study_that_a_claim_names_exists():
    root = Path(__file__).parents[2]
    for command in {c for claim in CLAIMS.values() if claim.study for c in claim.study.split("; ")}:
        match command.split():
            case ["egs", "simulate", name, *_]:
                assert name in STUDIES
            case ["egs", "verify", "experiments", *ids]:
                assert set(ids) <= {each.id for part in SECTIONS.values() for each in part}
            case ["egs", "run", name, *_]:
                assert Path(recipes.__file__).with_name(f"{name}.toml").exists()
            case words:
                assert (root / words[1]).exists()


def test_the_margin_bound_fails_on_misclassified_examples(ledger):
    assert ledger["P4.a"].counterexample["values"]["new_margin"] == "-399/8000"
    for finding in ledger["P4.a"].checks:
        assert Fraction(finding.values["margin"]) < 0 < Fraction(finding.values["own"])


def test_every_snippet_runs_without_this_package(ledger, capsys):
    # The script of a counterexample to a claim about tensors imports what the claim does.
    findings = (
        f for result in ledger for f in result.findings if f.method != "settle" or not f.values
    )
    snippets = {finding.snippet for finding in findings} - {""}
    assert len(snippets) > 100
    for snippet in snippets:
        assert "egs_theory" not in snippet
        exec(snippet, {})
        assert capsys.readouterr().out


@pytest.mark.parametrize(("claim", "check"), REPLAYS)
def test_replays_agree_with_the_natural_exponential(claim, check):
    def both(weight, *batches, **settings):
        exact = replay(weight, *batches, **settings)
        in_nats = [[([x * math.log(2) for x in xs], y) for xs, y in batch] for batch in batches]
        natural = replay(weight, *in_nats, **settings, exp=math.exp)
        for ours, theirs in zip(exact, natural, strict=True):
            assert ours.gate == theirs.gate
            for our_row, their_row in zip(ours.energy, theirs.energy, strict=True):
                assert [e * math.log(2) for e in our_row] == pytest.approx(their_row)
        return exact

    assert with_replay(check, both).run(10).status != "undecided"


def test_a_replay_must_come_out_the_same_under_both_gates():
    def a_tie(replay):
        return {"count": sum(replay(ONES, twin(1, 1))[1].gate[0]), "other_count": 1}

    assert Witness(gate.same_count, a_tie).run(10).status == "undecided"


def test_settle_also_refutes_each_refuted_statement():
    checks = {c for claim in CLAIMS.values() for c in claim.checks if isinstance(c, Counterexample)}
    assert {Proof(check.function).run(10).status for check in checks} == {"fails"}


@pytest.mark.parametrize(
    ("claim_id", "corrupt"),
    [
        ("P1.a", lambda weight, *batches: ([[abs(w) for w in row] for row in weight], *batches)),
        ("P2.e", lambda weight, *batches: (weight, *batches[:1], *batches[:-1])),
        ("P4.a", lambda weight, batch: (weight, [((0, 0, 1), 0), batch[1]])),
        ("P4.e", lambda weight, batch: (weight, [(x, 1 - label) for x, label in batch])),
    ],
)
def test_corrupting_a_counterexample_changes_the_verdict(claim_id, corrupt):
    claim = CLAIMS[claim_id]
    check = with_replay(claim.checks[0], lambda *a, **settings: replay(*corrupt(*a), **settings))
    assert replace(claim, checks=[check]).verify().verdict == "undecided"


def test_a_search_holds_only_if_cases_met_its_premises_and_none_failed():
    def sorted_already(row: Row):
        return row == sorted(row)

    def never_applies(row: Row):
        return given(len(row) < 0).then(False)

    refuted = Search(sorted_already).run(10)
    assert (refuted.status, list(refuted.values)) == ("fails", ["row"])
    assert Search(never_applies).run(10).status == "undecided"


def test_a_value_that_the_oracle_did_not_give_is_no_counterexample():
    def made_up(replay):
        return property4.own_shortcut(replay) | {"new_margin": -1}

    assert Counterexample(property4.stated_bound, made_up).run(10).status == "undecided"


@pytest.mark.parametrize(
    ("claim_id", "weaker"),
    [
        ("P1.a", lambda new_alignment: new_alignment >= Fraction(-1, 100)),
        ("P1.f", lambda alignment: alignment > -1),
        ("P2.e", lambda beta: beta >= Fraction(38, 100)),
        ("P3.a", lambda alpha: alpha < 3),
    ],
)
def test_weakening_the_premise_of_a_repair_changes_the_verdict(claim_id, weaker):
    claim = CLAIMS[claim_id]
    repair = replace(claim.repair, checks=[replace(claim.repair.checks[0], assuming=weaker)])
    result = replace(claim, repair=repair).verify()
    assert (result.verdict, result.repair_checks[0].status) == ("undecided", "fails")


@pytest.mark.parametrize(
    ("claim_id", "function"),
    [
        ("P2.b", property2.drift),
        ("P2.f", property2_inertia.inertia),
        ("P1.b", property1.larger_when_aligned),
    ],
)
def test_dropping_any_premise_of_a_theorem_changes_the_verdict(claim_id, function):
    for dropped in range(len(Formula.of(function).premises)):

        def weakened(dropped=dropped, **values):
            whole = function(**values)
            kept = (premise for index, premise in enumerate(whole.premises) if index != dropped)
            return given(*kept).then(whole.conclusion)

        weakened.__wrapped__, weakened.__annotations__ = function, function.__annotations__
        assert replace(CLAIMS[claim_id], checks=[Proof(weakened)]).verify().verdict == "false"


def test_a_wrong_oracle_changes_the_verdicts(monkeypatch):
    monkeypatch.setattr(reference, "decay", lambda w, s, alpha, c: (1 - alpha * (s + c)) * w)
    assert len(verify("P3.a", "P4.e").unexpected) == 2


def test_a_wrong_table_or_identity_changes_the_verdict(monkeypatch):
    monkeypatch.setitem(printed.TABLE_1, "EGS", "76.19 95.63 93.95 97.44 80.93")
    assert verify("T1.d").counts == {"false": 1}
    left, right = free_energy.logit_slope()
    assert Identity(lambda: (left, -right)).run(10).status == "fails"
    assert Arithmetic(lambda: []).run(10).status == "undecided"


def test_a_loose_bound_is_not_attained():
    assert (
        Attained(property4.equation_11, property4.conflicting_input).run(10).status == "undecided"
    )


def test_impossible_premises_and_missing_checks_prove_nothing():
    def absurd(x: Positive, y: Real):
        return given(x < 0).then(y > y)

    assert (
        Claim("X", "§1", "Absurd.", [Proof(absurd)], expect="true").verify().verdict == "undecided"
    )
    assert Claim("X", "§1", "Unchecked.", expect="true").verify().verdict == "undecided"


def test_a_proof_that_runs_out_of_time_leaves_the_claim_undecided():
    result = verify("P1", "P3.e", timeout=1e-9)
    assert result.counts == {"undecided": 7}
    assert not result.sections[0].takeaway


def test_ids_choose_claims():
    assert [result.id for result in verify("d", "n2", "D.a")] == ["D.a", "D.b", "D.c", "D.d", "N2"]
    with pytest.raises(ValueError, match=r"Did you mean .*P4\."):
        verify("P4.z")


def test_the_ledger_is_plain_data(ledger):
    content = json.loads(json.dumps(ledger.to_dict(), allow_nan=False))
    assert [len(section["claims"]) for section in content["properties"]] == [6, 13, 5, 11]


def test_the_page_is_offline_and_its_maths_is_well_formed(ledger):
    page = html_report(ledger)
    assert "G<sub>k</sub>" in page
    assert not re.search(r"<script|<link|src=|url\(|https?:", page)
    assert all(f'id="{result.id}"' in page for result in ledger)
    formulas = re.findall(r"<math.*?</math>", page)
    assert len(formulas) > 200
    for formula in formulas:
        ElementTree.fromstring(re.sub(r"&[A-Za-z]+;", "", formula))


def test_the_docs_page_is_current(ledger):
    page = Path(__file__).parents[2] / "docs" / "claims.md"
    assert page.read_text(encoding="utf-8") == markdown_report(ledger), (
        "Run: python theory/update_docs.py"
    )
