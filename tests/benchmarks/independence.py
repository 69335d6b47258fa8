"""How often the test of independence rejects at 5%, where the independence holds and where it does not."""

import numpy as np
from scipy.special import expit

import cmsl
from tests.benchmarks.measure import print_heading, print_row


def draw_noise_pair(rng, size, effect):
    first, other = rng.normal(size=(2, size))
    return first, effect * first + np.sqrt(1 - effect**2) * other


def draw_ratings(rng, size, effect):
    a, b = (np.digitize(x, [-0.84, -0.25, 0.25, 0.84]) for x in draw_noise_pair(rng, size, effect))
    return a, b, *rng.integers(5, size=(4, size))


def draw_log_normal_chain(rng, size, effect):
    z, (x, y) = rng.normal(size=size), draw_noise_pair(rng, size, effect)
    return np.exp(z + x), np.exp(z + y), np.exp(z)


def draw_additive_skewed_chain(rng, size, effect):
    z, (x, y) = rng.lognormal(size=size), draw_noise_pair(rng, size, effect)
    return z + np.exp(x), 2 * z + np.exp(y), z


def draw_many_levels(rng, size, effect):
    levels, noise = rng.integers(250, size=size), rng.normal(size=size)
    return np.exp(noise + 3 * effect * rng.normal(size=250)[levels]), np.char.add("level", levels.astype(str))


def draw_zeros_and_levels(rng, size, effect):
    values, levels = draw_many_levels(rng, size, effect)
    return (values - 3).clip(0), levels


def draw_binary_pair(rng, size, effect, intercept=0.0):
    z, (x, y) = rng.normal(size=size), draw_noise_pair(rng, size, effect)
    return 1.2 * z + x + intercept > 0, 1.2 * z + y + intercept > 0, z


def draw_rare_pair(rng, size, effect):
    return draw_binary_pair(rng, size, effect, -3.0)


def draw_unequal_spread(rng, size, effect):
    group, (x, y) = rng.integers(3, size=size), draw_noise_pair(rng, size, effect)
    return x * 3.0**group, y * 3.0**group, np.array(list("uvw"))[group]


def draw_spread_and_category(rng, size, effect):
    group, (x, y) = rng.random(size) < 0.2, draw_noise_pair(rng, size, effect)
    return x * (1 + 4 * group), y > np.where(group, 0, 1.5), group


def draw_u_shape(rng, size, effect):
    z, (x, y) = rng.normal(size=size), draw_noise_pair(rng, size, effect)
    return z**2 + x, np.abs(z) + y / 2, z


def draw_interaction(rng, size, effect):
    z, group, (x, y) = rng.normal(size=size), rng.choice([-1, 1], size), draw_noise_pair(rng, size, effect)
    return z * group + x, z * group + y, z, group


def draw_counts(rng, size, effect):
    z, (x, y) = rng.normal(size=size), draw_noise_pair(rng, size, effect)
    return rng.poisson(np.exp(z + x - 1)), rng.poisson(np.exp(z + y)), z


def draw_many_given(rng, size, effect):
    z, (x, y) = rng.normal(size=(8, size)), draw_noise_pair(rng, size, effect)
    ratings, spread = np.digitize(z[5:], [-1, 0, 1]), 2 * expit(z[0])
    signal = (z[:5].sum(axis=0) + ratings.sum(axis=0)) / 3
    return signal + spread * x, np.exp(signal + spread * y), *z[:5], *ratings


def draw_sum_of_skewed_causes(rng, size, effect):
    z, (x, y) = rng.lognormal(size=(5, size)), draw_noise_pair(rng, size, effect)
    return z.sum(axis=0) + x, z.sum(axis=0) + y, *z


def draw_opposite_effects(rng, size, effect):
    group, (x, y) = rng.choice([-1, 1], size), draw_noise_pair(rng, size, effect)
    return x, y * group, group


SETTINGS = {
    "Six 5-level columns, two given the rest": (draw_ratings, 100_000),
    "A log-normal chain": (draw_log_normal_chain, 1000),
    "The same, on few rows": (draw_log_normal_chain, 40),
    "A sum of log-normals": (draw_additive_skewed_chain, 5000),
    "A measurement against 250 levels": (draw_many_levels, 1000),
    "The same, mostly zero": (draw_zeros_and_levels, 1000),
    "Two binary outcomes given a measurement": (draw_binary_pair, 1000),
    "The same, with rare outcomes": (draw_rare_pair, 500),
    "Two measurements with unequal spread in the groups": (draw_unequal_spread, 500),
    "The same, against a binary column": (draw_spread_and_category, 500),
    "A U-shaped common cause": (draw_u_shape, 2000),
    "A common interaction": (draw_interaction, 2000),
    "Counts": (draw_counts, 1000),
    "Eight given columns": (draw_many_given, 500),
    "A sum of five log-normal causes": (draw_sum_of_skewed_causes, 1000),
    "Effects of opposite signs in two groups": (draw_opposite_effects, 500),
}


def measure_rejection_rates(draw, size, effect, count):
    """Return the fractions of `count` tables on which the default and the chi-square p-value are at most 0.05."""
    p_values = []
    for seed in range(count):
        columns = dict(zip("abcdefghij", draw(np.random.default_rng(seed), size, effect), strict=False))
        test = cmsl.independence(columns, "a", "b", list(columns)[2:], score="rank-bic", seed=seed)
        p_values.append((test.p_value, test.chi_square_p_value))
    return np.mean(np.array(p_values) <= 0.05, axis=0)


def benchmark_independence(count=400):
    print_heading("Tests of independence", "Setting", "Rows", "Level", "Level, chi-square", "Power")
    for name, (draw, size) in SETTINGS.items():
        table_count = count if size < 10_000 else count // 2
        levels = measure_rejection_rates(draw, size, 0.0, table_count)
        power = measure_rejection_rates(draw, size, 3 / np.sqrt(size), table_count // 4)[0]
        print_row(name, f"{size:,}", *(f"{rate:.1%}" for rate in levels), f"{power:.0%}")
