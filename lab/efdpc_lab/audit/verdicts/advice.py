"""Writes the audit's advice: for each finding, which setting helps, and what that setting costs.

A *finding* is something that the audit showed an attacker could learn. Each of the audit's six
questions has an `on_...` function here, which `conclusions.py` calls with that question's answer.
It yields one `Advice` for each finding. There are three kinds:

- The pool of an ordinary job shows too much (`_measured`). `remedies.py` has run the job again with
  other settings, and the advice offers those that helped. A *remedy* is a kind of change, such as
  a higher `min_rows`, and each value that was tried is one of its *forms*.
- An attacker designed a job to extract something (`_on_attacks`). The advice names the setting of
  the sites' policy that stops it.
- efdpc broke one of its own promises (`_fault`). No setting helps.

`findings.py` defines the types. An `Experiment` is a table, a `Case` is one of its rows, and
`case[measure]` is that row's mean figure for one measure. In a table of remedies, the first case
has the user's own settings.
"""

from collections.abc import Iterator, Mapping, Sequence

from efdpc.report.wording import counted, listed
from efdpc_lab.audit.findings import Advice, Answer, Case, Experiment, Option
from efdpc_lab.audit.verdicts import content, differences, linking, rows, updates
from efdpc_lab.audit.verdicts.outcomes import Setup

#: A remedy helps if it lowers an attacker's figure by more than this. The key is the figure's unit.
#: Smaller values would let noise between the repeats pass for a gain.
_LEAST_GAINS = {"score": 0.02, "share": 0.05}
#: A remedy is cheap if it costs at most this much quality, as an adjusted Rand index. A larger
#: value would recommend more privacy and worse clusters.
_MOST_QUALITY_LOSS = 0.05
#: A cost is called rough if a quality's interval is wider than this, as when `auto` finds clusters
#: in some repeats and one cloud in others.
_WIDEST_QUALITY_INTERVAL = 0.3
#: Every site gets the model, whose prototypes can lie where peaks do. That is a finding if more
#: than this share of the peaks has a prototype.
_MANY_POSITIONS = 0.5

#: What a site gives up by leaving each task out of its policy.
_TASKS_GIVEN_UP = {
    "clustering": "The sites can then take part in no clustering at all.",
    "describe": "The clusters stay the same, but the sites' columns cannot be described.",
    "profile": "The clusters stay the same, but are described only from the pool.",
    "fedavg": "The clusters stay the same, but no model can be trained.",
    "evaluate": "The clusters stay the same, but no model can be scored on the sites' rows.",
}
#: What a site gives up by each other setting of its policy.
_SETTINGS_GIVEN_UP = {
    "plain": "The model stays the same, but the server cannot show client drift.",
    "release_again": "Rows can be clustered only once, and a profile may move a few of them.",
    "min_rows": "Every peak and every total must then have that many rows.",
    "min_clients": "The model stays the same, but a job stops whenever a site drops out.",
}

#: The tables from `remedies.py`. "pool" has the attacks on the pool under each remedy. "planted"
#: has the recovery of a planted odd value, and is there only if such a value showed.
Remedies = Mapping[str, Experiment]


def on_linking(answer: Answer, remedies: Remedies, setup: Setup) -> Iterator[Advice]:
    """Advise on whether the protocol lets anyone tell which site sent a peak."""
    # This experiment has one case, with what can be seen of the submissions and the model.
    (seen,) = answer.experiments["broadcast"].cases
    if setup.sites == 2:
        yield Advice(
            question="linking",
            finding="Each of two sites can tell which peaks are the other's.",
            remark="No setting helps. Find a third site.",
        )
    if seen["sizes"] > 1:  # This counts the different sizes, and there should be only one.
        yield _fault("linking", "The sites' submissions differ in size.")
    if linking.smallest_that_links(answer.experiments[setup.route]):
        yield _on_the_route(answer.experiments["ring"])
    if seen["positions"] > _MANY_POSITIONS:
        finding = "Every site sees where most peaks lie."
        measures = {"positions": "the share of peaks with a prototype"}
        yield _measured("linking", finding, remedies["pool"], measures)


def _on_the_route(ring: Experiment) -> Advice:
    """Recommend the ring route, after peaks were linked to their sites on the user's own route.

    `ring` is the same attack on the ring. If it links peaks there too, the fault is efdpc's.
    """
    finding = "Peaks can be linked to their sites without all the shufflers."
    if linking.smallest_that_links(ring):
        return _fault("linking", finding)
    # Each case is a coalition: some members who pool what they know. The last has every member,
    # and the protocol promises nothing against it.
    partial_coalitions = ring.cases[:-1]
    best = max(partial_coalitions, key=lambda case: case["linked"])
    option = Option(
        name="route = ring",
        setting="--route ring",
        effect=f"Without every member, the best coalition linked {ring.show(best, 'linked')}, "
        f"and chance is {ring.show(best, 'chance')}.",
        cost="The clusters stay the same, but the shares make more hops.",
    )
    return Advice(question="linking", finding=finding, options=(option,))


def on_content(answer: Answer, remedies: Remedies, setup: Setup) -> Iterator[Advice]:
    """Advise on whether a peak's own values give away the site that sent it."""
    words = {"named": "the share of senders named", "grouped": "the share grouped by site"}
    if successful := content.attacks_ahead(answer.experiments["content"].cases[0]):
        looks = "may look" if answer.status == "inconclusive" else "looks"
        yield _measured(
            "content",
            f"A peak {looks} like the site that sent it.",
            remedies["pool"],
            {attack: words[attack] for attack in successful},
            "Leave out any column that differs mainly by site, which `efdpc describe` shows.",
        )


def on_shares(answer: Answer, remedies: Remedies, setup: Setup) -> Iterator[Advice]:
    """Report a fault if the shares do not look random."""
    if answer.status == "exposed":
        yield _fault("shares", "Some shares are not uniform, or were reused.")


def on_rows(answer: Answer, remedies: Remedies, setup: Setup) -> Iterator[Advice]:
    """Advise on what the pool shows of single rows: who took part, and their values."""
    experiments = answer.experiments
    if rows.is_detectable(rows.own_case(experiments["min_rows"], setup)):
        measures = {"single_auc": "the AUC from one row", "listed_auc": "the AUC from a list"}
        yield _measured("rows", "Taking part can be detected.", remedies["pool"], measures)
    if rows.own_case(experiments["closeness"], setup)["copies"]:
        measures = {"copies": "the share of rows that equal a peak"}
        yield _measured("rows", "Some rows equal a peak.", remedies["pool"], measures)
    for case in rows.rows_that_showed(experiments["worst"]):
        yield _measured(
            "rows",
            f"An odd value shows: {case.name}.",
            remedies["planted"],
            {case.name: "the share of it that is recovered"},
            "If a column has such values, merge its rare categories, or transform it or leave it "
            "out. With --epsilon, no single row can move a result by more than the noise hides.",
        )


def on_differences(answer: Answer, remedies: Remedies, setup: Setup) -> Iterator[Advice]:
    """Advise on attacks that compare the answers to several queries."""
    return _on_attacks("differences", differences.successes(answer.experiments), remedies)


def on_updates(answer: Answer, remedies: Remedies, setup: Setup) -> Iterator[Advice]:
    """Advise on attacks that read the updates of a training job."""
    return _on_attacks("updates", updates.successes(answer.experiments), remedies)


def _fault(question: str, finding: str) -> Advice:
    """Return the advice for a finding that a correct efdpc would never give."""
    remark = "No setting helps, because this is a fault in efdpc. Send no real data, and report it."
    return Advice(question=question, finding=finding, remark=remark)


def _measured(
    question: str,
    finding: str,
    table: Experiment,
    measures: Mapping[str, str],
    precaution: str = "",
) -> Advice:
    """Return advice that offers the best forms of each remedy in `table` that helps.

    `measures` has the attacker's figures that should fall: each one's key in the table, and the
    words for it. `precaution` is a remark that is added whether or not any remedy helps.
    """
    changed = table.cases[1:]  # The first case has the user's own settings.
    remedies = list(dict.fromkeys(case.remedy for case in changed))
    options = []
    for remedy in remedies:
        forms = [case for case in changed if case.remedy == remedy]
        for best in _best_forms(table, forms, list(measures)):
            options.append(_option(table, best, measures))

    remarks = []
    if not options:
        tried = f" The audit tried {listed(remedies)}." if remedies else ""
        remarks.append(f"No setting helped measurably.{tried}")
    if precaution:
        remarks.append(precaution)
    return Advice(
        question=question, finding=finding, options=tuple(options), remark=" ".join(remarks)
    )


def _best_forms(table: Experiment, forms: Sequence[Case], measures: Sequence[str]) -> list[Case]:
    """Choose up to two forms of one remedy to recommend. `forms` come with the mildest first.

    The first choice is for a reader who can spare little quality. It is the cheap form that hides
    most or, if none is cheap, the helpful one that costs least. The second is the form that hides
    most, if that is clearly more than the first hides. If no form helps, the list is empty.
    """
    own = table.cases[0]
    least_gain = _LEAST_GAINS[table.measures[measures[0]].unit]

    def exposure(case: Case) -> float:
        """Return the figure of the attack that does best in this case."""
        return max(case[measure] for measure in measures)

    def improves_on(case: Case, other: Case) -> bool:
        """Tell whether `case` hides clearly more than `other` does."""
        # Bringing a figure down to 0 always counts, even if it was below the least gain.
        return exposure(other) - exposure(case) > least_gain or exposure(case) == 0 < exposure(
            other
        )

    def hides_most(cases: Sequence[Case]) -> Case:
        """Return the mildest case that no other case clearly beats."""
        return next(case for case in cases if not any(improves_on(one, case) for one in cases))

    helpful = [case for case in forms if improves_on(case, own)]
    if not helpful:
        return []
    cheap = [case for case in helpful if _is_cheap(own, case)]
    first = hides_most(cheap) if cheap else max(helpful, key=lambda case: case["quality"])
    stronger = [case for case in helpful if improves_on(case, first)]
    return [first, hides_most(stronger)] if stronger else [first]


def _is_cheap(own: Case, other: Case) -> bool:
    """Tell whether the clusters of `other` are nearly as good as with the user's own settings."""
    return own["quality"] - other["quality"] <= _MOST_QUALITY_LOSS


def _option(table: Experiment, other: Case, measures: Mapping[str, str]) -> Option:
    """Put one form of a remedy into words: what it hides, and what it costs in quality."""
    own = table.cases[0]
    effect = listed([f"{words} {_change(table, other, key)}" for key, words in measures.items()])
    strongest_attack = max(measures, key=own.__getitem__)
    # The gain is in doubt if the remedy's 95% interval reaches up to the user's own figure.
    if other.figures[strongest_attack].high >= own[strongest_attack]:
        effect += ", but the repeats differ too much to be sure"
    cost = f"Quality {_change(table, other, 'quality')}"
    qualities = (case.figures["quality"] for case in (own, other))
    if any(one.high - one.low > _WIDEST_QUALITY_INTERVAL for one in qualities):
        cost += ", but it varies widely between repeats"
    return Option(
        name=other.name,
        setting=other.flags,
        effect=f"{effect[0].upper()}{effect[1:]}.",
        cost=f"{cost}.",
    )


def _change(table: Experiment, other: Case, measure: str) -> str:
    """Say how a figure differs from that of the table's first case, which is the user's own."""
    own = table.cases[0]
    before, after = table.show(own, measure), table.show(other, measure)
    if before == after:
        return f"stays at {after}"
    return f"{'falls' if other[measure] < own[measure] else 'rises'} from {before} to {after}"


def _on_attacks(question: str, successes: Sequence[Case], remedies: Remedies) -> Iterator[Advice]:
    """Yield one advice for each setting of the policy that stops some of the successful attacks.

    The attacks that no setting stops have an empty `stopped_by`, and share one advice too.
    """
    for setting in dict.fromkeys(case.stopped_by for case in successes):
        cases = [case for case in successes if case.stopped_by == setting]
        names = "; ".join(case.name for case in cases)
        remarks = [case.precaution for case in cases if case.precaution]
        if not setting:
            remarks.insert(0, "No one setting of the policy was found to help.")
        yield Advice(
            question=question,
            finding=f"{counted(len(cases), 'attack')} succeeded: {names}.",
            options=(_policy_option(setting, cases, remedies["pool"]),) if setting else (),
            remark=" ".join(remarks),
        )


def _policy_option(setting: str, stopped: Sequence[Case], pool: Experiment) -> Option:
    """Put a setting of the policy into words. `setting` is a line such as "min_rows = 10".

    `stopped` has the attacks that it stops, and `pool` is the table of measured remedies.
    """
    key, _, _ = setting.partition(" ")
    task = stopped[0].task or ""
    cost = _TASKS_GIVEN_UP[task] if key == "tasks" else _SETTINGS_GIVEN_UP[key]
    # A policy's min_rows also applies to every clustering. If a remedy tried the same value, its
    # case has this very name, and shows what the setting costs in quality.
    for case in pool.cases:
        if case.name == setting:
            cost += f" Quality {_change(pool, case, 'quality')}."
    effect = f"It stops {'this attack' if len(stopped) == 1 else 'these attacks'}."
    return Option(name="A stricter policy", setting=setting, effect=effect, cost=cost)
