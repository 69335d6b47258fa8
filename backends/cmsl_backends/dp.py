"""The clique-tree dynamic program on the full problem."""

from cmsl.methods import dp
from cmsl.search.backend import Backend

BACKEND = Backend(
    dp.solve,
    summary="clique-tree dynamic program; its time does not depend on the scores",
    limits="memory: 0.3 GB at 17 variables, 9.3 GB at 20; less with a clique limit",
    max_variables=dp.MAX_VARIABLES,
)
