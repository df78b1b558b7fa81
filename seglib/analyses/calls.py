"""The call list of a churn analysis, and the table of what each budget would reach."""

import pandas as pd

from seglib.analyses.result import AnalysisResult
from seglib.call_list import VALUE_AT_RISK, rank_candidates, select_candidates

_BUDGETS = [multiple * 10**power for power in range(1, 8) for multiple in (1, 2, 5)]
_MAX_BUDGET_ROWS = 5


def add_call_list(result: AnalysisResult, budget: int | None, churn_label: object = None) -> None:
    """Set `result.call_list`, the active customers to contact in order, and the summary text.

    The list has the top `budget` customers or, without a budget, all predicted churners. Also adds
    a table of the churners reached by number of calls. `churn_label` is the churners' class, or
    None for a forecast from transactions.
    """
    active = select_candidates(result.customers, churn_label, flagged_only=False)
    flagged = select_candidates(result.customers, churn_label, flagged_only=True)
    calls = result.call_list = rank_candidates(active if budget else flagged, budget)
    has_value = VALUE_AT_RISK in calls

    budgets = [size for size in _BUDGETS if size <= len(active) / 2][-_MAX_BUDGET_ROWS:]
    # By value at risk, a budget can prefer an unflagged customer, and so differ from the list.
    if budget or not has_value:
        budgets.append(len(calls))
    table = _tabulate_budgets(active, sorted(set(budgets) - {0}))
    result.add_table("budget", table, "What each `budget` of calls is expected to reach")
    result.key_table = table.reset_index() if len(table) else None

    if calls.empty:
        result.set_summary(
            f"None of {len(active):,} active customers is flagged as likely to churn",
            "No calls are recommended. To list the most likely churners anyway, set `budget`.",
        )
        return

    churner_count = calls["probability"].sum()
    random_count = len(calls) * active["probability"].mean()
    order = "probability of churn"
    value_clause = ""
    if has_value:
        order = "value at risk (probability of churn × value)"
        value_name = result.dataset.value_name or result.dataset.target.name
        value_clause = f", worth {calls[VALUE_AT_RISK].sum():,.0f} in {value_name}"
    result.set_summary(
        f"Call {len(calls):,} of {len(active):,} active customers, "
        f"to reach about {_format_churners(churner_count)}{value_clause}",
        f"Start at the top of the call list, which orders these customers by {order}.",
        f"As many calls at random would reach about {_format_churners(random_count)}.",
        f"The model flags {len(flagged):,} active customers." if budget else "",
    )
    if has_value and not budget:
        result.explanation.append(
            "The list has only flagged customers. The table below ranks all active ones, as "
            "setting `budget` does."
        )
    if "reasons" in calls:
        main_reasons = calls["reasons"].str.replace("(?s); .*", "", regex=True)
        counts = main_reasons.value_counts().drop("", errors="ignore")
        for reason, count in counts.head(1).items():
            result.explanation.insert(
                1, f"For {count:,} of them, the main reason is that {reason}."
            )


def _format_churners(count: float) -> str:
    """Return "1 churner" or text such as "1,200 churners", with `count` rounded."""
    return "1 churner" if round(count) == 1 else f"{count:,.0f} churners"


def _tabulate_budgets(active: pd.DataFrame, budgets: list[int]) -> pd.DataFrame:
    """For each number of calls in `budgets`, tabulate the expected churners and value reached.

    Calling the top-ranked `active` customers is compared with calling random ones.
    """
    active = active.filter(["probability", VALUE_AT_RISK])  # Avoids sorting ties by id
    ranked = rank_candidates(active, max(budgets, default=1)).set_index("position")
    table = pd.DataFrame(index=pd.Index(budgets, int, name="calls"))
    for name, label in {"probability": "churners", VALUE_AT_RISK: "value"}.items():
        if name in active:
            table[f"{label} reached"] = ranked[name].cumsum().reindex(table.index)
            table[f"{label} at random"] = table.index * active[name].mean()
    return table.round().astype(int)
