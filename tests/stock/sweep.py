"""Every call of one library, in each of its dtypes."""

from stock.draw import Draw


def entries(library, seed):
    """Another seed gives the same calls in the same order, on fresh data."""
    return [*library.elementwise(Draw(seed, 531)), *library.small(Draw(seed)), *library.large(Draw(seed, 1031))]


def cases(library, seed, step=1):
    """The number of each call that the library runs, the call, its dtype and its case."""
    for number, entry in list(enumerate(entries(library, seed)))[::step]:
        for dtype in library.DTYPES:
            if (case := library.case_of(entry, dtype)) is not None:
                yield number, entry, dtype, case
