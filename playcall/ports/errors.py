"""The errors that a session raises or reports."""


def message_of(error: BaseException) -> str:
    """Return ``str(error)`` as valid text, or nothing if a user's ``__str__`` fails."""
    try:
        return str(error).encode(errors="backslashreplace").decode()
    except Exception:
        return ""


def with_type(error: BaseException) -> str:
    """Return ``Type: message``, as a traceback ends."""
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


class PlaycallError(Exception):
    """The base of playcall's errors. The message is written for a person to read."""


class Aborted(PlaycallError):
    """The reason of an abort that was given no exception of its own."""


class Interrupted(PlaycallError):
    """The last error of a session whose process died in the middle of a step."""


class SessionStateError(PlaycallError):
    """The session cannot do this now: it is busy, closed, or waits for something else."""


class NotJsonError(PlaycallError, ValueError):
    """A value that JSON cannot hold was handed over. The message gives its path."""


class SnapshotError(PlaycallError):
    """A snapshot is damaged, or does not belong to this playbook."""


class StoreError(PlaycallError):
    """The store cannot be read or written."""


class WorkflowError(PlaycallError):
    """A step's work failed. A boundary reports that in its result, and does not raise it."""


class SpawnError(WorkflowError):
    """A program could not be started."""


class UnpassableValue(SpawnError):
    """The system cannot pass an argument or a variable to a program, however often it is tried."""


class ConditionError(WorkflowError):
    """A route's ``when`` cannot be evaluated for the values at hand."""


class PlaceholderError(WorkflowError):
    """A placeholder reads a key of a text, which has none."""


class InputError(WorkflowError):
    """A task does not fit the typed fields of the playbook's ``input``. Nothing has run."""


class ListError(WorkflowError):
    """The list of an `each` state is none, or it or its ``concurrency`` is past the limit."""


class NotLanded(WorkflowError):
    """An item's work is done, but could not land. Its branch and its worktree are kept."""


class ItemsFailed(WorkflowError):
    """Items of an `each` state failed, and its ``join`` does not allow for that."""


class StepTimeout(WorkflowError):
    """A step ran past its state's ``timeout``."""


class VisitLimit(WorkflowError):
    """A state was entered more than ``max_visits`` times."""


class ChangesBreach(WorkflowError):
    """Git shows that a step broke its state's ``changes``, and its agent did not mend that."""


class ControlError(PlaycallError):
    """The machinery around a step broke. A boundary raises this once it has settled."""


class PortError(ControlError):
    """A port is missing, or answered with something outside its contract."""


class TeardownError(ControlError):
    """Processes were signalled, but their end could not be confirmed."""


class EmissionTimeout(ControlError):
    """A sink or the store was still blocked long after an abort."""


class GitError(ControlError):
    """Git cannot say what a step changed: there is no repository, say."""


class WorktreeBusy(GitError):
    """Another run is at work in the same worktree. Nothing was done."""


class AdjudicationError(ControlError):
    """The judge gave no usable verdict, even when asked again."""


class NoVerdict(AdjudicationError):
    """The judge's reply holds no JSON object, or leaves in doubt which one it means."""


class UnknownGuard(AdjudicationError):
    """The judge chose an outcome that the state does not declare."""


class MissingField(AdjudicationError):
    """The judge left out a field that the chosen outcome requires."""


class InvalidField(AdjudicationError):
    """The judge gave a field a value that does not fit its type."""


class RefusedField(AdjudicationError):
    """The judge wrote a field that only the runtime may fill."""


def with_subclasses(*kinds: type[Exception]) -> list[type[Exception]]:
    """For `ErrorInfo.is_a`, which knows an error only by the name of its own class."""
    return [it for kind in kinds for it in (kind, *with_subclasses(*kind.__subclasses__()))]


def first_leaf(error: BaseException) -> BaseException:
    """The first error in a group, however deep, or the error itself if it is no group."""
    return first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
