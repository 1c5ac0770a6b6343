"""The one error that bad input raises, and the limits past which input is refused."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.messages import tr

MAX_FORMULA_LENGTH = 1_000_000
MAX_FORMULA_NESTING = 150  # of one expression
MAX_FORMULA_DEPTH = 1000  # with its assignments written out
MAX_RECORDED_STEPS = 20_000  # of a reference function that is traced
MAX_LIVE_ARRAYS = 2_500  # that such a function holds at once; each of its steps looks through them
MAX_RANK = 16
MAX_ELEMENTS = 1 << 36  # of any view or intermediate, however it is broadcast
MAX_HELD_ELEMENTS = 1 << 29  # of an intermediate that has to be in memory at once
MAX_EXPANSION = 4096  # past MAX_HELD_ELEMENTS, of any view or intermediate over the elements that the case stores
MAX_HEADER_BYTES = 16 << 20


class InputError(ValueError):
    """Input that cannot be used. The message is one line: the file or argument, the cause and the remedy."""


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Put the name of the file or argument in front of the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(tr("{label}: {text}", label=str(where), text=str(error))) from error
    except OSError as error:
        if error.errno == errno.ENOMEM:  # a file that is too large to map
            raise MemoryError from error
        message = tr("cannot be read ({cause}); check the path", cause=error.strerror)
        raise InputError(tr("{label}: {text}", label=str(where), text=message)) from error
