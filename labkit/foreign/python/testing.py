"""`pytest --labkit`: an error fails the test that caused it, and warnings are summarised once."""

from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pytest

from labkit.foreign.python import starting
from labkit.foreign.python.choices import Choices
from labkit.foreign.python.lines import end_at_program
from labkit.results import Finding, KernelError
from labkit.results.ignoring import KINDS, rules_from
from labkit.support.words import counted

_REMEDY = "start pytest with `labkit exec -m pytest --labkit`, and give both the same target"


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        try:
            self._choices = _choices_of(config)
            self._choices.settings()
            # A worker of pytest-xdist is a child process, so its emulation has begun already.
            self._started = starting.started or starting.start(self._choices, _REMEDY)
            starting.refuse_other_devices(self._choices, _REMEDY)
        except (ValueError, TypeError, starting.TooLate) as error:
            raise pytest.UsageError(f"--labkit: {error}") from None
        self._started.log = starting.new_log()  # which only this process's own tests write to
        self._started.defaults = self._choices
        self._started.choose(self._choices)
        self._emulation, self._observer = self._started.emulation, self._started.emulation.observer
        self._observer.raises_errors, self._observer.say = True, lambda text: None
        self._launches = self._ignored = 0
        self._failure = ""  # the errors for which the latest phase of a test was failed
        self._remarks: dict[str, tuple[str, str]] = {}  # by place: the text, and the first test

    def pytest_report_header(self) -> str:
        return f"labkit: {self._emulation!r}"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        """Importing a test file can launch kernels too."""
        report = yield
        if (unraised := self._unraised_errors()) and report.passed:
            report.outcome, report.longrepr = "failed", unraised
        report.labkit = self._take_news()
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        marked = [each for mark in item.iter_markers("labkit_ignore") for each in mark.args]
        ignore = [*self._choices.ignore, *map(str, rules_from(marked))]
        self._started.defaults = replace(self._choices, ignore=ignore)  # for `labkit.emulate`
        self._started.choose(self._started.defaults)
        yield from self._checked(item, "setup")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._checked(item, "call")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._checked(item, "teardown")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        """pytest shows the tensors of a failed test, and those reads are not the test's."""
        news, checking = self._take_news(), self._observer.checking
        self._observer.checking = replace(checking, ignore=rules_from(KINDS))
        report = yield
        self._observer.checking, report.labkit = checking, news
        self._observer.forget()
        failure, self._failure = self._failure, ""
        # For unittest's tests, pytest reports a skip in the place of any later exception.
        if failure and report.skipped and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", failure
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        """With pytest-xdist, this runs in the process that prints, on its workers' reports."""
        if news := getattr(report, "labkit", None):
            self._launches += news["launches"]
            self._ignored += news["ignored"]
            for place, text in news["remarks"].items():
                self._remarks.setdefault(place, (text, report.nodeid))

    pytest_collectreport = pytest_runtest_logreport

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("labkit")
        for text, test in self._remarks.values():
            terminalreporter.line(f"{text}\n  first in {test}")
        launches = counted(self._launches, "launch", "launches")
        aside = f", and {counted(self._ignored, 'finding')} set aside" if self._ignored else ""
        terminalreporter.line(f"{launches} checked for {self._emulation.target}{aside}")

    def _checked(self, item: pytest.Item, phase: str) -> Generator[None, None, None]:
        """The phase runs at the `yield`. An error fails it, even if the test caught that."""
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            self._fail_for_unraised_errors()
            raise
        except (Exception, pytest.fail.Exception) as raised:
            if raised is self._observer.latest_error:
                self._observer.latest_error = None
                end_at_program(raised.__traceback__)
            item.add_report_section(phase, "labkit errors", self._unraised_errors())
            raise
        self._fail_for_unraised_errors()

    def _fail_for_unraised_errors(self) -> None:
        if errors := self._unraised_errors():
            self._failure = errors
            raise pytest.fail.Exception(errors, pytrace=False) from None

    def _unraised_errors(self) -> str:
        """Those that the test caught or never waited for, and those of its child processes."""
        caught, self._observer.latest_error = self._observer.latest_error, None
        if caught:  # perhaps by unittest, which then has pytest show it
            end_at_program(caught.__traceback__)
        with suppress(KernelError):
            self._emulation.wait_for_all()
        late, self._observer.latest_error = self._observer.latest_error, None
        texts = [f"KernelError: {error}" for error in (caught, late) if error]
        texts += (f"In a child process: {e['text']}" for e in self._started.log.take_errors())
        return "\n".join(texts)

    def _take_news(self) -> dict[str, Any]:
        """Plain values, which pytest-xdist can send. The observer starts afresh."""
        observer = self._observer
        remarks = {_place_of(each): str(each) for each in observer.findings}
        remarks |= {note: f"note: {note}" for note in observer.notes}
        news = {
            "launches": len(observer.runs),
            "ignored": len(observer.ignored),
            "remarks": remarks,
        }
        observer.forget()
        return news


def _choices_of(config: pytest.Config) -> Choices:
    """What pytest is not told stays as `labkit exec` chose it, if that started pytest."""
    options = vars(config.known_args_namespace)
    earlier = starting.started.emulation.choices if starting.started else Choices()

    def chosen(name: str, convert: Callable[[str], Any], default: Any) -> Any:
        given = options[f"labkit_{name}"] or config.getini(f"labkit_{name}")
        try:
            return convert(given) if given else default
        except ValueError:
            raise ValueError(f"{name} must be a number, not {given!r}") from None

    ignore = [*earlier.ignore, *config.getini("labkit_ignore"), *(options["labkit_ignore"] or ())]
    return replace(
        earlier,
        arch=chosen("arch", str, earlier.arch),
        devices=chosen("devices", int, earlier.devices),
        seed=chosen("seed", int, earlier.seed),
        timeout=chosen("timeout", float, earlier.timeout),
        ignore=list(dict.fromkeys(ignore)),
        schedules=chosen("schedules", int, earlier.schedules),
        each_config=chosen("each_config", bool, earlier.each_config),
    )


def _place_of(finding: Finding) -> str:
    first = [f"{site.file}:{site.line}" for site in finding.sites[:1]]
    return " ".join([finding.kind, *(first or [finding.message])])
