"""The errors that users see as one message, with no traceback."""


class TunerError(Exception):
    """A failure that is not the input's fault, such as a full disk or a database that is down."""


class InputError(TunerError):
    """Bad input. The message says where, what, and how to fix it."""


class NoTestRequestsError(InputError):
    """The split holds out nothing that can be scored in the test."""


def missing_extra(need: str, extra: str, packages: str) -> InputError:
    return InputError(f'{need} needs dyadic-tuner\'s "{extra}" extra. Run: pip install {packages}')
