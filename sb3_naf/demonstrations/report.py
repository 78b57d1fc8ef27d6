"""What a load left out, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cut:
    """
    :param reason: What was wrong, such as ``"bad cell"``
    :param count: How often
    :param line: The first one's line in a file, or its row in a typed table
    :param first: The first one in words, with its file and column
    """

    reason: str
    count: int
    line: int
    first: str


@dataclass(frozen=True)
class Report:
    """One :class:`Cut` for each kind of thing that was left out. It is false if nothing was."""

    cuts: tuple[Cut, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.cuts)

    def __add__(self, other: "Report") -> "Report":
        by_reason = {cut.reason: cut for cut in self.cuts}
        for cut in other.cuts:
            earlier = by_reason.get(cut.reason)
            by_reason[cut.reason] = (
                Cut(cut.reason, earlier.count + cut.count, earlier.line, earlier.first) if earlier else cut
            )
        return Report(tuple(by_reason.values()))

    def __str__(self) -> str:
        lines = [f"{cut.reason}: {cut.count:,}, the first at {cut.first}" for cut in self.cuts]
        return "\n".join(lines) or "Nothing was cut."
