"""The report as Python sees it."""

from typing import Any, Self

from lar import text
from lar.errors import ExitCode, LarError
from lar.results import Result, Verdict, terminal
from lar.results.findings import Finding
from lar.results.stored import restore


class CheckError(LarError):
    """A run has not passed. Only `Report.raise_if_failed` raises it."""

    exit_code = ExitCode.CHECK_FAILED


class Report(dict[str, Any]):
    """The dict that `--report` writes. It prints as the terminal's summary, and as tables in a notebook."""

    @property
    def passed(self) -> bool:
        """Whether the run ended well and no check failed, even with `disable_assert_throw`."""
        return not self._failures()

    @property
    def findings(self) -> list[Finding]:
        """The errors and the warnings, in the order in which they arose."""
        return list(map(Finding.from_json, self.get("findings", ())))

    @property
    def results(self) -> list[Result]:
        """The outcome of each check and each measurement."""
        return restore(self) if "results" in self else []

    def raise_if_failed(self) -> Self:
        """Raise a `CheckError` that says what has failed, or else return the report."""
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if lines := self._failures():
            raise CheckError(lines[0], *map(str.lstrip, lines[1:]))
        return self

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        return _ExplainedCode(value, self._failures()[0]) if key == "exit_code" and value else value

    def __repr__(self) -> str:
        warnings = [line for one in self.findings if one.severity != "error" for line in one.lines()]
        blocks = filter(None, [self._errors(), warnings, *map(terminal.render, self.results)])
        summary = "\n\n".join("\n".join(map(text.printable, lines)) for lines in blocks)
        return summary or f"exit code {self.get('exit_code')}"

    def _repr_html_(self) -> str | None:
        from lar.results.html import fragment

        return fragment(self) if "findings" in self else None  # An answer such as `html` has nothing to show.

    def _errors(self) -> list[str]:
        """Return the lines of the error that ended the run, and those of each finding that fails it."""
        ending: list[str] = self.get("error", "").splitlines()
        return ending + [line for one in self.findings if one.severity == "error" for line in one.lines()]

    def _failures(self) -> list[str]:
        """Return lines that say why the run has not passed, and none if it has."""
        lines = self._errors() or [one.headline for one in self.results if one.verdict is Verdict.FAILED]
        if not lines and (code := self.get("exit_code")) != ExitCode.OK:
            return [f"the run ended with exit code {code}"]
        return lines


class _ExplainedCode(int):
    """An exit code whose repr gives its cause, as that is all which `assert code == 0` shows in pytest."""

    _cause: str

    def __new__(cls, code: int, cause: str) -> Self:
        self = super().__new__(cls, code)
        self._cause = cause
        return self

    def __repr__(self) -> str:
        return f"{self} ({self._cause})"

    def __str__(self) -> str:
        return int.__repr__(self)

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)
