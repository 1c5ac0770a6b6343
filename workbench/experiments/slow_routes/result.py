"""What a study of two routes found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from workbench.errors import InputError
from workbench.experiments.chain import Link, LinkStatus
from workbench.experiments.slow_routes.rules import RoutingRule, RuleScore
from workbench.experiments.slow_routes.timing import MARGIN, Timing, TimingRole
from workbench.messages import later, tr
from workbench.result import Result

RouteVerdict = Literal["values differ", "wrong values", "slow route", "no gain", "no difference", "inconclusive"]
FITTED = "fitted"  # the name of the study's own rule
_SUMMARIES = {
    "values differ": later(
        "{first} and {second} give different results in {differing:,} of {layouts:,} layouts, "
        "so one cannot replace the other"
    ),
    "wrong values": later("a route gives wrong values or writes outside its outputs; use `investigate` first"),
    "slow route": later("{second} is up to {ratio:.1f}x faster than {first}, in {faster:,} of {cases:,} cases"),
    "no gain": later("{second} is slower than {first}, or no different, in every case"),
    "no difference": later("{first} and {second} take the same time, to within {noise:.0%}"),
    "inconclusive": later("the times of {first} and {second} are too few or too noisy to compare; add rounds"),
}
_STATUS: dict[RouteVerdict, LinkStatus] = {
    "slow route": "implicated",
    "values differ": "implicated",
    "no gain": "ruled out",
    "no difference": "ruled out",
}


@dataclass(frozen=True, repr=False)
class RouteStudy(Result):
    title: str
    routes: tuple[str, str]  # the present route, then the one that a rule would switch to
    timings: tuple[Timing, ...]
    source: Literal["measured", "cost model", "table"]
    rule: RoutingRule | None = None  # fitted to the cases and the sweep; it has seen neither controls nor fresh layouts
    scores: dict[str, RuleScore] = field(default_factory=dict)  # of that rule, as "fitted", and of the user's
    notes: tuple[str, ...] = ()
    provenance: dict[str, str] = field(default_factory=dict)
    in_seconds: bool = True
    untimed: int = 0  # cases of a table that lack the time of one route

    def having(self, *roles: TimingRole) -> list[Timing]:
        return [timing for timing in self.timings if timing.role in roles]

    def score(self, rule: RoutingRule | str) -> RuleScore:
        """What a rule, such as "factor >= 8 and run < 32", would do to these timings."""
        if not all(timing.operands for timing in self.timings):
            raise InputError(tr("a rule needs every case's layout; add the columns shape, strides and other_shape"))
        return RuleScore.of(rule if isinstance(rule, RoutingRule) else RoutingRule(rule), self.timings)

    @property
    def verdict(self) -> RouteVerdict:
        outcomes = {timing.outcome for timing in self.having("case") or self.timings}
        if any(timing.values == "differ" for timing in self.timings):
            return "values differ"
        if any(timing.values == "wrong" for timing in self.timings):
            return "wrong values"
        if "faster" in outcomes:
            return "slow route"
        if "inconclusive" in outcomes or self.untimed:
            return "inconclusive"
        return "no gain" if "slower" in outcomes else "no difference"

    @property
    def summary(self) -> str:
        first, second = self.routes
        cases = self.having("case") or self.timings
        differing = sum(timing.values == "differ" for timing in self.timings)
        ratios = [timing.speedup.ratio for timing in cases if timing.outcome == "faster"]
        noise = max(max(each.speedup.high or 1, 1 / (each.speedup.low or 1), MARGIN) for each in cases)
        template = _SUMMARIES[self.verdict]
        if self.verdict == "slow route" and len(cases) == 1:
            template = later("{second} is up to {ratio:.1f}x faster than {first}, in 1 of 1 case")
        counts = {"differing": differing, "layouts": len(self.timings), "faster": len(ratios), "cases": len(cases)}
        text = tr(template, first=first, second=second, ratio=max(ratios, default=1), noise=noise - 1, **counts)
        return tr("{text} (a cost model, not a measurement)", text=text) if self.source == "cost model" else text

    @property
    def links(self) -> list[Link]:
        first, second = self.routes
        experiment = tr(
            "timed {first} against {second} on {count:,} layouts", first=first, second=second, count=len(self.timings)
        )
        links = [Link(later("slow route"), experiment, self.summary, _STATUS.get(self.verdict, "not tested"))]
        if self.rule:
            rerouted = len(self.scores[FITTED].controls_rerouted)
            controls = len(self.having("control"))
            template = later("{route} wins when {rule}; {rerouted} of {controls} controls rerouted")
            observation = tr(template, route=second, rule=self.rule.text, rerouted=rerouted, controls=controls)
            status: LinkStatus = "not tested" if rerouted else "implicated"
            links.append(Link(later("operand layout"), tr("fitted a rule to the times"), observation, status))
        return links

    def __repr__(self) -> str:
        return f"<RouteStudy of {self.title!r}: {self.verdict}: {self.summary}>"
