"""--export_markdown and --export_junit: the results for a pull request, and for a CI server."""

from lar import Flags
from lar.flags import Trait
from lar.results.formats import ReportFormat


def lar_add_flags(flags: Flags) -> None:
    flags.add_output("export_markdown", "Write all results as Markdown.", traits=Trait.DRIVER)
    flags.add_output("export_junit", "Write JUnit XML, with a test case for each check.", traits=Trait.DRIVER)


def lar_report_formats() -> list[ReportFormat]:
    return [
        ReportFormat("export_markdown", "lar.results.markdown"),
        ReportFormat("export_junit", "lar.results.junit"),
    ]
