"""What a study of two routes found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from workbench.errors import InputError
from workbench.experiments.chain import Link, LinkStatus
from workbench.experiments.slow_routes.rules import RoutingRule, RuleScore
from workbench.experiments.slow_routes.timing import MARGIN, Timing, TimingRole
from workbench.result import Result

RouteVerdict = Literal["values differ", "wrong values", "slow route", "no gain", "no difference", "inconclusive"]
FITTED = "fitted"  # the name of the study's own rule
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
            raise InputError("a rule needs every case's layout; add the columns shape, strides and other_shape")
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
        noun = "case" if len(cases) == 1 else "cases"
        text = {
            "values differ": f"{first} and {second} give different results in {differing:,} of "
            f"{len(self.timings):,} layouts, so one cannot replace the other",
            "wrong values": "a route gives wrong values or writes outside its outputs; use `investigate` first",
            "slow route": f"{second} is up to {max(ratios, default=1):.1f}x faster than {first}, "
            f"in {len(ratios):,} of {len(cases):,} {noun}",
            "no gain": f"{second} is slower than {first}, or no different, in every case",
            "no difference": f"{first} and {second} take the same time, to within {noise - 1:.0%}",
            "inconclusive": f"the times of {first} and {second} are too few or too noisy to compare; add rounds",
        }[self.verdict]
        return f"{text} (a cost model, not a measurement)" if self.source == "cost model" else text

    @property
    def links(self) -> list[Link]:
        experiment = f"timed {' against '.join(self.routes)} on {len(self.timings):,} layouts"
        links = [Link("slow route", experiment, self.summary, _STATUS.get(self.verdict, "not tested"))]
        if self.rule:
            rerouted = len(self.scores[FITTED].controls_rerouted)
            controls = len(self.having("control"))
            observation = f"{self.routes[1]} wins when {self.rule}; {rerouted} of {controls} controls rerouted"
            status: LinkStatus = "not tested" if rerouted else "implicated"
            links.append(Link("operand layout", "fitted a rule to the times", observation, status))
        return links

    def __repr__(self) -> str:
        return f"<RouteStudy of {self.title!r}: {self.verdict}: {self.summary}>"
