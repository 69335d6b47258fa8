"""Fakes of the Junctor and GOBNILP programs, with the same input format, output format and precision."""

import signal
import sys
from functools import cache
from pathlib import Path


def install_programs(directory, source=None):
    """Create the executables junctor and gobnilp in `directory`. They run `source`, or by default this file."""
    for name in PROGRAMS:
        program = Path(directory) / name
        program.write_text(f"#!{sys.executable} -IS\n{source or Path(__file__).read_text()}")
        program.chmod(0o755)


def find_best_network(n, gains):
    """Return the maximum total of `gains[child, parents]` without immoralities, and its (child, parents) pairs."""

    @cache
    def attach_vertices(clique, remaining):
        """Return the best score for attaching `remaining` to the complete set `clique`, and the choices taken."""
        options = [] if remaining else [(0.0, ())]
        for v in range(n if remaining else 0):
            if clique >> v & 1:
                options.append(attach_vertices(clique ^ 1 << v, remaining))
            elif remaining >> v & 1 and (v, clique) in gains:
                value, choices = attach_vertices(clique | 1 << v, remaining ^ 1 << v)
                options.append((value + gains[v, clique], (*choices, (v, clique))))
        subset = remaining
        while subset := (subset - 1) & remaining:
            first, second = attach_vertices(clique, subset), attach_vertices(clique, remaining ^ subset)
            options.append((first[0] + second[0], first[1] + second[1]))
        return max(options)

    return attach_vertices(0, (1 << n) - 1)


def list_members(mask):
    return [v for v in range(mask.bit_length()) if mask >> v & 1]


def run_junctor(path, flags):
    assert flags == "-sm"
    n, max_size, *numbers = Path(path).read_text().split()
    n, max_size = int(n), int(max_size)
    masks = [mask for mask in range(1 << n) if mask.bit_count() <= max_size]
    score = dict(zip(masks, map(float, numbers), strict=True))
    gains = {(v, mask ^ 1 << v): score[mask] - score[mask ^ 1 << v] for mask in masks for v in list_members(mask)}
    total, choices = find_best_network(n, gains)
    parents = dict(choices)
    print(f"=== Solution\nTotal score of an optimal network:\n{total:16.6f}\n=== Adjacency matrix")
    for u in range(n):
        print(*((parents[u] >> v | parents[v] >> u) & 1 for v in range(n)), sep="")


def run_gobnilp(settings, format_flag, path):
    assert format_flag == "-f=jkl" and "gobnilp/decomposable = TRUE" in Path(settings[3:]).read_text()
    lines, gains = map(str.split, Path(path).read_text().splitlines()), {}
    n = int(next(lines)[0])
    for child, count in lines:
        for score, _, *parents in (next(lines) for _ in range(int(count))):
            gains[int(child), sum(1 << int(u) for u in parents)] = float(score)
    try:
        if n > 20:
            signal.pause()
        status, (bound, choices) = "problem is solved [optimal solution found]", find_best_network(n, gains)
    except KeyboardInterrupt:
        status, choices = "solving was interrupted [user interrupt]", [(v, 0) for v in range(n)]
        bound = sum(max(gain for (child, _), gain in gains.items() if child == v) for v in range(n))
    print(f"SCIP Status        : {status}\nDual Bound         : {bound:+.14e}")
    for v, parents in sorted(choices):
        print(f"{v}<-{''.join(f'{u},' for u in list_members(parents))} {gains[v, parents]:f}")


PROGRAMS = {"junctor": run_junctor, "gobnilp": run_gobnilp}

if __name__ == "__main__":
    PROGRAMS[Path(sys.argv[0]).name](*sys.argv[1:])
