"""The speed benchmark's tables. Whatever has not been measured is left out."""

import math
from statistics import median

import speed_plot
from page import write_results
from speed_cases import (
    ACTING,
    AGAIN,
    BARE,
    DEFAULTS,
    FULL_REPLAYS,
    IMPORT,
    OWN_PARTS,
    RUN_LENGTHS,
    SECTIONS,
    SGEMM,
    SLOW_SIMULATOR,
    TASKS,
    WORKLOADS,
    Case,
    acting,
    library_label,
    shown_workloads,
    update_flops,
    with_defaults,
    workload_label,
)

MISSING = "–"

# A workload of ours, and what it is set against (the fastest, if several).
RATE_PEERS = [
    ("dqn_small", [Case("dqn_small", "tf_agents"), Case("dqn_small", "sb3")]),
    ("dqn_small", [Case("dqn_small", "rejax", replay=1_000)]),
    ("dqn_small_gym", [Case("dqn_small", "sb3")]),
    ("dqn_small_gym_8", [Case("dqn_small_gym_8", "sb3")]),
    ("ppo_small", [Case("ppo_small", "rejax")]),
    ("ppo_gym", [Case("ppo_gym", "sb3")]),
    ("ppo_gym", [Case("ppo_gym", "gymnasium")]),
    ("ppo_pendulum_gym", [Case("ppo_pendulum_gym", "rltools")]),
    ("sac_small_gym", [Case("sac_small_gym", "rltools")]),
    ("sac_large", [Case("sac_large", "sbx")]),
    ("sac_large", [Case("sac_large", "sb3")]),
    ("linucb", [Case("linucb", "tf_agents")]),
    ("linucb", [Case("linucb", "vowpal_wabbit")]),
]


def table(heading, columns, rows, note=""):
    if not rows:
        return ""
    lines = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows)]
    return "\n\n".join(filter(None, [f"### {heading}", note, "\n".join(lines)]))


def spread(values, show="{:,.0f}".format):
    if not values:
        return MISSING
    low, centre, high = map(show, (min(values), median(values), max(values)))
    return centre if low == high else f"{centre} ({low} to {high})"


def middle(results, case, figure="rate"):
    values = results.values(case, figure)
    return median(values) if values else None


def sgemm_rate(results, cores):
    return max(results.values(SGEMM._replace(cores=cores), "rate"), default=None)


def sgemm_share(results, case):
    rate, peak = middle(results, case), sgemm_rate(results, case.cores)
    flops = update_flops(case.name)
    return rate * flops / peak if rate and peak and flops else None


def rates(results):
    rows = []
    for workload, case in shown_workloads():
        cells = []
        for pinned in (case, case._replace(cores=2)):
            share = sgemm_share(results, pinned)
            cells += [spread(results.values(pinned, "rate")), f"{share:.1%}" if share else MISSING]
        if set(cells) != {MISSING}:
            rows.append([workload_label(workload), library_label(case), *cells])
    note = "Steps a second: the median, and the range."
    for cores, words in ((1, "one core"), (2, "two cores")):
        if peak := sgemm_rate(results, cores):
            note += f" On {words}, sgemm reaches {peak / 1e9:,.0f} GFLOP/s."
    columns = ["Workload", "Library", "One core", "Of sgemm", "Two cores", "Of sgemm"]
    return table("Steady rate", columns, rows, note)


def defaults(results):
    rows = []
    for agent, task in DEFAULTS.items():
        if all(rates := [middle(results, case) for case in (*with_defaults(agent), BARE[task])]):
            compiled, on_gym, bare = (1e6 / rate for rate in rates)
            times = (f"{each:,.1f}" for each in (on_gym, compiled, bare))
            rows.append([f"{agent}, {task}", *times, f"{on_gym / (compiled + bare):.2f}×"])
    columns = [
        "Agent",
        "Gymnasium's task",
        "Compiled task",
        "Bare environment",
        "Against their sum",
    ]
    return table("The defaults", columns, rows, "Microseconds for a step, on one core.")


def actions(results):
    rows = []
    for agent in ACTING:
        if all(rates := [middle(results, case) for case in acting(agent)]):
            times = (f"{1e6 / rate:,.0f}" for rate in rates)
            rows.append([agent, *times, f"{rates[0] / rates[1]:.2f}×"])
    columns = ["Agent", "rl_train", "Stable-Baselines3", "Rate against it"]
    note = "Microseconds for one float32 observation, on one core, with each default network."
    return table("A loaded policy", columns, rows, note)


def start_up(results):
    rows = [
        [
            workload_label(case.name),
            library_label(case),
            spread(results.values(case, "first_step"), "{:.1f}".format),
            MISSING if case.warm else f"{middle(results, case, 'peak_mb'):,.0f}",
        ]
        for case in SECTIONS["rates"]
        if results.values(case, "first_step")
        and case._replace(warm=False) in (IMPORT, *WORKLOADS)
        and case.library != "rltools"  # It keeps what it has compiled, so it has no cold start.
    ]
    columns = ["Workload", "Library", "Seconds to the first step", "Peak memory, MB"]
    return table("Start-up and memory", columns, rows, "On one core.")


def targets(results):
    rows = []
    for case in SECTIONS["target"]:
        if times := results.times_to_target(case):
            over = f"over {min(results.values(case, 'limit')):g} s"
            shown = spread(times, lambda t, over=over: over if t == math.inf else f"{t:.1f} s")
            reached = f"{len(times) - times.count(math.inf)} of {len(times)}"
            rows.append([workload_label(case.name), library_label(case), shown, reached])
    columns = ["Task", "Library", "Whole process", "Seeds within the limit"]
    note = "On one core. Once most seeds are over the limit, the rest are not run."
    return table("Time to the target score", columns, rows, note)


def rate_summary(results):
    for workload, peers in RATE_PEERS:
        ours = middle(results, Case(workload, "rl_train"))
        theirs = [middle(results, peer) for peer in peers]
        if ours and all(theirs):
            ratio, peer = ours / max(theirs), peers[theirs.index(max(theirs))]
            what = f"{workload_label(workload)}: rate against {library_label(peer)}"
            yield what, f"{ratio:,.2f}×"
    if share := sgemm_share(results, Case("sac_large", "rl_train")):
        yield "sac_large: share of sgemm", f"{share:.0%}"
    if rate := middle(results, Case("linucb", "rl_train")):
        yield "linucb: decisions a second", f"{rate:,.0f}"
    small = [case for case in WORKLOADS if case.library == "rl_train" and case.name != "sac_large"]
    pairs = [(middle(results, case._replace(cores=2)), middle(results, case)) for case in small]
    if gains := [two / one for two, one in pairs if two and one]:
        yield (
            "The small workloads: rate with two cores free",
            f"{min(gains):.2f}× to {max(gains):.2f}×",
        )
    shipped = middle(results, Case("dqn_small_gym", "rl_train"))
    for case in OWN_PARTS:
        if shipped and (own := middle(results, case)):
            yield f"{case.name}: rate against dqn_small_gym", f"{own / shipped:.2f}×"
    one, two = (middle(results, SLOW_SIMULATOR._replace(cores=cores)) for cores in (1, 2))
    if one and two:
        yield "slow_simulator: rate on two cores against one", f"{two / one:.2f}×"
    if again := middle(results, AGAIN):
        yield "dqn_small: rate against itself", f"{again / middle(results, WORKLOADS[0]):.2f}×"


def target_summary(results):
    """Each side with its quicker agent. Cold against cold, and warm against whatever is fastest."""
    for task, title in TASKS.items():
        for warm in (False, True):
            times = {
                case: median(results.times_to_target(case))
                for case in SECTIONS["target"]
                if case.name.startswith(task) and results.of(case) and (warm or not case.warm)
            }
            own = [case for case in times if case.library == "rl_train" and case.warm == warm]
            ours = min(map(times.get, own), default=None)
            peers = [case for case in times if case.library != "rl_train"]
            if ours is None or not peers:
                continue
            peer = min(peers, key=times.get)
            limit = min(results.values(peer, "limit"))
            ratio = ours / min(times[peer], limit)
            bounded = times[peer] == math.inf
            shown = "over the limit" if ours == math.inf else f"{'under ' * bounded}{ratio:.2f}×"
            name = "every peer" if bounded else library_label(peer)
            what = f"{title}{', warm cache' * warm}: time against {name}"
            yield what, shown


def start_summary(results):
    baseline = middle(results, IMPORT, "first_step")
    for warm in (False, True):
        ours = [case._replace(warm=warm) for case in WORKLOADS if case.library == "rl_train"]
        starts = [middle(results, case, "first_step") for case in ours if results.of(case)]
        if baseline and starts:
            more = [seconds - baseline for seconds in starts]
            what = f"First step{', warm cache' * warm}: time beyond `import tensorflow`"
            yield what, f"{min(more):.1f} to {max(more):.1f} s"


def summary(results):
    rows = [row for part in (rate_summary, target_summary, start_summary) for row in part(results)]
    note = "From the medians on one core. A rate above 1× is faster, and so is a time below 1×."
    return table("Summary", ["rl_train", "Measured"], rows, note)


def scaling(results):
    rows = [
        [f"Steps a second with a full replay of {case.replay:,}", spread(values)]
        for case in FULL_REPLAYS
        if (values := results.values(case, "rate"))
    ] + [
        [f"Peak memory of {record['steps']:,} steps, MB", f"{record['peak_mb']:,.0f}"]
        for case in RUN_LENGTHS
        for record in results.of(case)
    ]
    return table("Larger replays and longer runs", ["dqn_small", "One core"], rows)


def publish(results, folder):
    """Replaces the results in speed.md, and speed.png."""
    parts = [
        part(results) for part in (summary, rates, defaults, actions, start_up, targets, scaling)
    ]
    tables = "\n\n".join(filter(None, parts))
    print(f"\n{tables}")
    write_results(folder / "speed.md", tables)
    speed_plot.draw(results, folder / "speed.png")
