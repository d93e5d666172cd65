"""Every comparison, side by side in one run, as the tables of docs/performance.md. Use a quiet machine."""

from benchmarks import codecs, reaction, updates
from benchmarks.policies import briefly_trained, retimed
from controller.latency import describe_host


def table(*rows: tuple) -> None:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    print(lines[0], "|---" * len(rows[0]) + "|", *lines[1:], "", sep="\n", flush=True)


print(describe_host(), "\n")
policy = briefly_trained()
slow, fast = (reaction.measure(retimed(policy, rate), seconds) for rate, seconds in ((50, 5), (1000, 2)))
table(
    ("Reaction, us", "50 Hz median", "50 Hz p99", "1 kHz median", "1 kHz p99"),
    *((name, *(f"{value:.0f}" for value in slow[name] + fast[name])) for name in slow),
)
rates = {"-".join(map(str, hidden)): updates.measure(hidden).values() for hidden in ((64, 64), (256, 256))}
table(
    ("Updates a second", "kilotick", "Stable-Baselines3", "Ratio"),
    *((name, f"{ours:.0f}", f"{peer:.0f}", f"{ours / peer:.1f}") for name, (ours, peer) in rates.items()),
)
table(("Bus", "Codec time a tick, us"), *((name, f"{us:.1f}") for name, us in codecs.measure().items()))
