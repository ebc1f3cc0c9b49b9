"""Which checks a deployment gets, and their settings."""

from pydantic import JsonValue

from dayzero.study.fields import Names, Strict


class Checking(Strict):
    """The keys about checks. A study states them for all deployments; a deployment may replace each."""

    checks: Names = ()
    gates: Names = ()

    def check_groups(self) -> dict[str, JsonValue]:
        """Each group to run, as one job, with all the settings that shape its results."""
        return dict.fromkeys(self.checks)

    def gate_groups(self) -> list[str]:
        return list(dict.fromkeys(gate.split(".")[0] for gate in self.gates))

    def sends_video(self) -> bool:
        return "video" in self.checks
