"""Published HistFactory models beside pyhf, which gets the faster of its backends for each job."""

import json
import statistics
import subprocess
import sys
import warnings

import numpy as np

from bench import cold
from bench.harness import duration, emit, require_close, timed
from bench.scripts import data

RUNS, TOYS, PEER_TOYS = 3, 10_000, 50
BACKENDS = ("jax", "numpy")


def row(job, ours, theirs, backend, target, memory):
    ratio = theirs / ours
    figures = {"Job": job, "gofjax": duration(ours), "Memory": f"{memory:.0f} MB"}
    figures |= {"pyhf": f"{duration(theirs)} ({backend})", "Ratio": f"**{ratio:.3g}**"}
    emit(
        "workspaces",
        figures | {"Target": f"{target}{' (missed)' * (ratio < target)}"},
    )


def whole_script(name, target):
    tried = {BACKENDS[0]: cold.run("workspace_peer", name, BACKENDS[0])}
    tried[BACKENDS[1]] = cold.run(
        "workspace_peer", name, BACKENDS[1], limit=tried[BACKENDS[0]].seconds
    )
    backend = min((ran.seconds, backend) for backend, ran in tried.items() if ran)[1]
    pairs = [
        (cold.run("workspace", name), cold.run("workspace_peer", name, backend))
        for _ in range(RUNS)
    ]
    require_close(pairs[0][0].answers, pairs[0][1].answers, 1e-3, "CLs and its bands")
    ours, theirs = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    row(
        f"{name}: from the files to asymptotic CLs",
        ours,
        theirs,
        backend,
        target,
        pairs[0][0].peak_mb,
    )


def our_toys(fit, model, count):
    """The toys that key 0 draws at a strength of 1, with pyhf's order of data."""
    import jax

    from gofjax.inference.profile.null import holding
    from gofjax.model.capabilities.drawing import redrawn

    truth, names = holding(fit, {fit.poi: 1.0}).theta(fit), fit.space.layout.names
    main, *constraints = (term.model for term in fit.problem.terms)
    labels = [(own.name, i) for own in main.channels for i in range(own.bins)]
    labels += [names[i] for own in constraints for i in own.places]
    config = model.config
    wanted = [(name, i) for name in config.channels for i in range(config.channel_nbins[name])]
    wanted += [k for name in config.auxdata_order for k in config.par_names[config.par_slice(name)]]

    def one(index):
        key = jax.random.fold_in(jax.random.key(0), index)
        return jax.numpy.concatenate(redrawn(fit.problem, key, truth).data)

    return np.asarray(jax.vmap(one)(np.arange(count)))[:, [labels.index(k) for k in wanted]]


def toys(name, count):
    """The fit, and the timing of CLs from `count` toys of each hypothesis."""
    import gofjax as gj

    warnings.simplefilter("ignore", gj.GofjaxWarning)
    fit = gj.histfactory(*data.workspace(name))
    ours = timed(lambda: gj.cls(fit, method="simulate", n_resamples=count, key=0), 2)
    figures = {"First call": duration(ours.cold), "Later calls": duration(ours.warm)}
    emit("first toys", {"Model": name, "Toys": f"{2 * count:,}, as stated"} | figures)
    return fit, ours


def default_toys(name):
    """The same with the toys left to the default."""
    import gofjax as gj

    warnings.simplefilter("ignore", gj.GofjaxWarning)
    fit = gj.histfactory(*data.workspace(name))
    ours = timed(lambda: gj.cls(fit), 2)
    count = f"{2 * len(ours.result.toys[0]):,}, by default, for CLs to ± {ours.result.error:.2f}"
    figures = {"First call": duration(ours.cold), "Later calls": duration(ours.warm)}
    emit("first toys", {"Model": name, "Toys": count} | figures)


def toys_beside_pyhf(name, count, peer_count, target):
    import pyhf

    import gofjax as gj

    fit, ours = toys(name, count)
    options = {"alternative": "less", "method": "simulate", "n_resamples": peer_count, "key": 0}
    wanted = gj.lr_test(fit, {fit.poi: 1.0}, **options).null_distribution.clip(0) ** 2
    specification, patch = (json.loads(path.read_text()) for path in data.workspace(name))
    seconds = {}
    for backend in BACKENDS:
        pyhf.set_backend(backend)
        model = pyhf.Workspace(specification).model(patches=[patch])
        config, datasets = model.config, our_toys(fit, model, peer_count)
        settings = (config.suggested_init(), config.suggested_bounds(), config.suggested_fixed())

        def statistic(dataset):
            return pyhf.infer.test_statistics.qmu_tilde(
                1.0, pyhf.tensorlib.astensor(dataset), model, *settings
            )

        theirs = timed(lambda: np.array(list(map(statistic, datasets))), 1)
        # Now and then the two minimisers settle on either side of a one-sided variation.
        require_close(np.quantile(np.abs(wanted - theirs.result), 0.8), 0, 0.01, "statistics")
        seconds[backend] = theirs.warm / peer_count
    backend = min(seconds, key=seconds.get)
    row(
        f"{name}: a toy, warm",
        ours.warm / (2 * count),
        seconds[backend],
        backend,
        target,
        ours.peak_mb,
    )


def main():
    if not data.WORKSPACES.exists():
        print(
            f"skipped: set GOFJAX_REFERENCE_DATA, since {data.WORKSPACES} is absent",
            file=sys.stderr,
        )
        return
    cold.prepare()
    whole_script("ewk3l_offshell", 3)
    whole_script("sbottom_A", 0.8)
    for name in ("sbottom_A", "ewk3l_offshell"):
        subprocess.run([sys.executable, "-m", "bench.workspaces", name], check=True)
    toys_beside_pyhf("sbottom_A", TOYS, PEER_TOYS, 30)
    # pyhf's minimiser fails on toys of this model, so it has no peer.
    toys("ewk3l_offshell", TOYS // 5)


if __name__ == "__main__":
    if sys.argv[1:]:
        default_toys(sys.argv[1])
    else:
        main()
