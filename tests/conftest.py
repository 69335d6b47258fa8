import signal

from hypothesis import HealthCheck, settings

# A background job starts with Ctrl-C ignored, and would pass that on to the tests that send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
