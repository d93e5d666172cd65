import csv
import io
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from typer.testing import CliRunner

import kilotick
from controller.report.figures import render
from kilotick.cli import app
from sim.evaluation import Evaluation
from tests.support import command
from training.run_folder import RunFolder
from training.sweep.cell import CellResult
from training.sweep.folder import SweepFolder
from training.sweep.intervals import estimate
from training.sweep.measures import measure
from training.sweep.plot import draw
from training.sweep.summary import SweepResult, summarise
from training.sweep.tables import as_csv, as_text
from training.sweep.variants import differences, plan_variants

MATCH = f"{Path(__file__).with_name('envs.py')}:Match"
TINY = {"hidden": [8], "batch_size": 16, "random_steps": 40, "eval_every": 30, "eval_episodes": 2}
ODD = "=../$\\x^{$;@a"
VARIANTS = {"plain": {}, ODD: {"actor_lr": 0.02}, "twin": {"hidden": "8"}, "wild": {"actor_lr": 1e30}}
STUDY = {"env": MATCH, "steps": 120, "settings": TINY, "variants": VARIANTS, "episodes": 7, "jobs": 1}


def children(pid):
    return {
        int(word)
        for tasks in Path(f"/proc/{pid}/task").glob("*/children")
        for word in tasks.read_text().split()
    }


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def plan(common=None, vary=None, named=None, ladder=False, claims=False):
    return plan_variants("Pendulum-v1", common or {}, vary or {}, named or {}, ladder, claims)


def finished(score, curve=((10, 0.0), (20, 10.0)), **curves):
    curves = {f"eval/{tag}": list(points) for tag, points in (curves | {"mean_return": curve}).items()}
    return CellResult(state="finished", score=Evaluation(1, score, 0.5), curves=curves)


def compared(variants, results, threshold=None):
    summaries, threshold = summarise(variants, {v.name: v.name for v in variants}, results, threshold)
    return SweepResult(
        folder="", seeds=3, episodes=1, threshold=threshold, interrupted=False, variants=summaries
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out, workers, before = tmp_path_factory.mktemp("sweep"), set(), children(os.getpid())
    result = kilotick.sweep(
        out=out, seeds=2, on_progress=lambda _: workers.update(children(os.getpid())), **STUDY
    )
    assert len(workers - before) == 1 and children(os.getpid()) == before
    return out, result


def test_a_cell_is_an_ordinary_run_scored_at_its_last_snapshot(study, tmp_path):
    out, result = study
    kilotick.train(env=MATCH, out=tmp_path, steps=120, seed=1, settings=TINY | VARIANTS[ODD])
    alone = kilotick.evaluate(kilotick.load_run(tmp_path, "last"), 7, env=MATCH)
    plain, odd, *_ = result.variants
    assert odd.values["final_return"][1] == alone.mean_return != plain.values["final_return"][1]
    kept = json.loads((out / odd.runs / "seed-1.json").read_text())
    assert [step for step, _ in kept["curves"]["eval/mean_return"]] == [30, 60, 90, 120]
    assert kept["processor_seconds"] > 0 and "true_bias" in odd.estimates
    assert SweepResult.model_validate_json((out / "summary.json").read_text()) == result


def test_equal_variants_share_runs_and_the_work_goes_seed_by_seed(study):
    out, result = study
    assert result.variants[2].runs == result.variants[0].runs
    done = sorted(out.glob("runs/*/*.json"), key=lambda path: path.stat().st_mtime_ns)
    assert [path.stem for path in done] == ["seed-0"] * 3 + ["seed-1"] * 3


def test_a_diverged_run_is_recorded_and_ranks_last(study):
    _, result = study
    wild = result.variants[3]
    assert list(wild.failed) == [0, 1] and "diverged" in wild.failed[0]
    assert wild.differences["final_return"].median == -math.inf
    assert result.variants[0].finished == [0, 1] and not result.interrupted
    assert "FAILED, and ranked last: 'wild', seed 1" in as_text(result)


def test_a_name_stays_text(study):
    out, result = study
    assert sorted(path.name for path in (out / "runs").iterdir()) == ["00-plain", "01-x-a", "03-wild"]
    names = {row["variant"] for row in csv.DictReader(io.StringIO((out / "summary.csv").read_text()))}
    assert names == {"plain", "'=../$\\x^{$;'@a", "twin", "wild"}
    assert ODD in as_text(result) and (out / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": 150}, "steps 120, not 150"),
        ({"episodes": 8}, "--episodes 7, not 8"),
        ({"env": "Pendulum-v1"}, "Match, not Pendulum-v1"),
        ({"variants": {"new": {}, "plain": {"tau": 0.5}}}, "tau 0.005, not 0.5 in the variant 'plain'"),
    ],
)
def test_a_folder_made_with_other_settings_is_refused_untouched(study, change, cause):
    out, before = study[0], files(study[0])
    with pytest.raises(kilotick.Refusal, match=re.escape(cause)):
        kilotick.sweep(out=out, **STUDY | change)
    assert files(out) == before


def test_a_folder_in_use_or_with_other_files_is_refused(study, tmp_path):
    with SweepFolder(study[0]).claimed(), pytest.raises(kilotick.Refusal, match="another process"):
        kilotick.sweep(out=study[0], **STUDY)
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(kilotick.Refusal, match="holds other files"):
        kilotick.sweep(out=tmp_path, **STUDY)


def test_a_signal_leaves_no_process_and_the_same_command_goes_on(tmp_path):
    slow = TINY | {"eval_every": 500, "updates_per_step": 0.25}
    words = [
        "--env",
        MATCH,
        "-o",
        tmp_path,
        "--steps",
        3000,
        "--seeds",
        1,
        "--episodes",
        3,
        "--jobs",
        1,
        "--json",
    ]
    words += ["--variant", "first:steps=60", "--variant", "second:"]
    words += [f"--set={key}={value}" for key, value in slow.items()]
    run = tmp_path / "runs/01-second/seed-0"
    with subprocess.Popen(command("sweep", *words), stdout=subprocess.PIPE) as process:
        while not (run / "best.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        (worker,) = children(process.pid)
        # Held still, the run cannot finish before the sweep has passed the signal on.
        os.kill(worker, signal.SIGSTOP)
        process.terminate()
        while re.search(r"ShdPnd:\s*0+\n", Path(f"/proc/{worker}/status").read_text()):
            time.sleep(0.005)
        os.kill(worker, signal.SIGCONT)
        assert json.loads(process.communicate()[0])["interrupted"] and process.returncode == 130
    assert not Path(f"/proc/{worker}").exists()
    assert 500 <= RunFolder(run).load("last")[0].steps < 3000
    first, spent = (
        files(tmp_path / "runs/00-first"),
        json.loads(run.with_suffix(".json").read_text())["seconds"],
    )

    variants = {"first": {"steps": 60}, "second": {}, "added": {"steps": 90}}
    result = kilotick.sweep(
        env=MATCH, out=tmp_path, steps=3000, seeds=1, episodes=3, jobs=1, settings=slow, variants=variants
    )
    assert [variant.finished for variant in result.variants] == [[0]] * 3
    assert files(tmp_path / "runs/00-first") == first
    kept = json.loads(run.with_suffix(".json").read_text())
    assert [step for step, _ in kept["curves"]["eval/mean_return"]] == list(range(500, 3001, 500))
    assert kept["seconds"] > spent > 0


def test_a_ray_cluster_gives_the_same_scores(study, tmp_path):
    # Ray gets a network that holds only loopback, and the kernel ends its processes along with the script.
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    apart += ["sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && "$@"', "sh"]
    if subprocess.run([*apart, "true"], check=False).returncode:
        pytest.skip("this machine cannot give a process a network of its own")
    options = json.dumps(STUDY | {"out": str(tmp_path), "seeds": 1})
    # A socket's path is limited to 107 bytes.
    with TemporaryDirectory() as short:
        script = Path(__file__).with_name("loopback_ray.py")
        subprocess.run([*apart, sys.executable, "-P", script, short, options], check=True, timeout=240)
    remote = SweepResult.model_validate_json((tmp_path / "summary.json").read_text())
    for there, here in zip(remote.variants, study[1].variants, strict=True):
        assert there.values["final_return"] == {0: here.values["final_return"][0]}
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--vary", "tau=0.1,7"], "variant 'tau=7': training settings: tau"),
        (["--vary", "hidden=64,32"], "write hidden=[64],[64,64]"),
        (["--vary", "hidden=[8,8],8x8"], "'hidden=8x8' is given 2 times"),
        (["--vary", "tau"], "write KEY=V1,V2"),
        (["--variant", "a:", "--variant", "a:tau=0.1"], "names 'a' twice"),
        (["--variant", "a:tau=0.1;gama=0.9"], "did you mean 'gamma'"),
        (["--variant", "tau=0.1"], "lacks a colon"),
        (["--variant", "a\x1b[2J:"], "cannot name a variant"),
        (["--set", "seed=3"], "give --seeds"),
        (["--vary", "device=cpu,cuda:99"], "no device cuda:99"),
        (["--cluster", "local"], "takes the HOST:PORT"),
        (["--seeds", "0"], "at least 1"),
        (["--disturb", "gain=0.5"], "needs a robot"),
        (["--env", "Absent-v0"], "cannot make the environment"),
        (["--env", "", "agv", "--disturb", "gian=0.5"], "did you mean 'gain'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, words, cause):
    error = CliRunner().invoke(app, ["sweep", "--env", MATCH, "-o", str(tmp_path / "new"), *words]).exception
    assert isinstance(error, kilotick.Refusal) and cause in str(error)
    assert not (tmp_path / "new").exists()


def test_several_varied_settings_give_every_combination():
    grid = plan(vary={"hidden": [[8], (8, 4)], "early_tau": [None, 0.1]})
    assert [(v.settings.hidden, v.settings.early_tau) for v in grid] == [
        ((8,), None),
        ((8,), 0.1),
        ((8, 4), None),
        ((8, 4), 0.1),
    ]
    assert [v.against for v in grid] == [None, *["hidden=8 early_tau=none"] * 3]


@pytest.mark.parametrize("recipe", ["paper", "ddpg"])
def test_the_ladder_climbs_from_ddpg_to_the_paper_and_beyond(recipe):
    rungs = plan({"recipe": recipe}, ladder=True)
    assert not differences(rungs[0].settings, plan({"recipe": "ddpg"})[0].settings)
    assert [differences(rungs[index].settings, rungs[index + 1].settings) for index in range(4)] == [
        ["critics 1, not 2"],
        ["policy_delay 1, not 2"],
        ["smoothing_noise 0.0, not 0.2"],
        ["early_tau None, not 0.01"],
    ]
    assert [rung.against for rung in rungs[1:]] == [rung.name for rung in rungs[:-1]]


def test_each_claim_changes_one_setting_of_the_recipe():
    first, *rest = plan({"recipe": "paper", "learn_action_scale": True}, claims=True)
    claims = [variant for variant in rest if not variant.rung]
    assert len(claims) == 7 and {claim.against for claim in [rest[0], *claims]} == {first.name}
    assert all(len(differences(first.settings, claim.settings)) == 1 for claim in claims)


@pytest.mark.parametrize(("seeds", "confidence"), [(3, 0.75), (5, 0.9375), (8, 0.9297), (20, 0.9586)])
def test_an_interval_holds_the_true_median_as_often_as_it_says(seeds, confidence):
    draws = np.random.default_rng(seeds).lognormal(0, 3, (2000, seeds)).tolist()
    intervals = [estimate(values) for values in draws]
    assert intervals[0].confidence == pytest.approx(confidence, abs=1e-4)
    assert np.mean([each.low <= 1 <= each.high for each in intervals]) == pytest.approx(confidence, abs=0.025)


def test_the_measures_of_a_known_curve():
    line = [(step, step / 10) for step in range(10, 91, 10)]
    found = measure(finished(1, line, true_bias=[(1, 9.0), (2, 9.0), (3, 1.0), (4, 3.0)]), threshold=4.25)
    expected = {"steps_to_threshold": 42.5, "area": 5, "early_spread": 0, "true_bias": 2}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert measure(finished(1, line), 0)["steps_to_threshold"] == 10
    assert measure(finished(1, line), 10)["steps_to_threshold"] == math.inf
    line[1] = (20, 5.0)
    assert measure(finished(1, line), 0)["early_spread"] == pytest.approx(math.sqrt(1 + 4 + 1))


def test_differences_pair_by_seed_and_a_rung_with_the_one_before():
    rungs = plan(ladder=True)
    results = {
        rung.name: {seed: finished(100 * seed + index**2 * (1 + seed)) for seed in range(3)}
        for index, rung in enumerate(rungs)
    }
    del results[rungs[3].name][0]
    result = compared(rungs, results)
    gains = [variant.differences["final_return"] for variant in result.variants[1:]]
    expected = [(1, 2, 3, 3), (3, 6, 9, 3), (10, 12.5, 15, 2), (14, 17.5, 21, 2)]
    assert [(gain.low, gain.median, gain.high, gain.seeds) for gain in gains] == expected
    assert result.threshold == 9
    assert [bar.get_width() for bar in draw(result, results).axes[1].patches] == [2, 6, 12.5, 17.5]
    row = list(csv.DictReader(io.StringIO(as_csv(result))))[-1]
    assert (row["variant"], row["against"]) == ("with tau schedule", "with smoothing")


def test_runs_that_fail_or_never_arrive_still_give_json_and_a_plot():
    rungs = plan(ladder=True)
    results = {rung.name: {0: finished(1), 1: CellResult(state="failed"), 2: finished(2)} for rung in rungs}
    result = compared(rungs, results, threshold=99)
    second = json.loads(result.model_dump_json(), parse_constant=pytest.fail)["variants"][1]
    assert second["estimates"]["final_return"]["median"] == 1
    unknown = second["differences"]["steps_to_threshold"]
    assert (unknown["low"], unknown["median"], unknown["high"]) == ("-Infinity", 0, "Infinity")
    assert "never" in as_text(result) and render(lambda: draw(result, results), "png")
