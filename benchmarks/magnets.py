"""The fields of the magnets example, beside magpylib's."""

from benchmarks import measure, report

SIZE, TARGET = 1_000_000, 10


def run():
    from examples import magnets  # magpylib is slow to import

    report.paragraph("## Magnets")
    report.paragraph(f"Nanoseconds for the field at each of {SIZE:,} observers.")
    points, rows = magnets.observers(SIZE), []
    for name, (ours, theirs) in magnets.SOURCES.items():
        difference = magnets.largest_difference(ours(points), theirs(points))
        if not difference < magnets.TOLERANCE:
            raise AssertionError(f"magpylib disagrees on the {name}, by {difference}")
        times = measure.nanoseconds_each({"loopwise": ours, "magpylib": theirs}, [points], SIZE)
        lead = report.at_least(times["magpylib"] / times["loopwise"], TARGET)
        rows.append({"Source": name, **report.figures(times, times), "Lead": lead})
    report.table(rows)
