"""Excel and OpenDocument workbooks, read by calamine."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
lazy import python_calamine as calamine

from seglib.data.reading.raw import RowTable
from seglib.data.reading.strings import format_value
from seglib.errors import InputError, suggest_name
from seglib.options import ReadOptions

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A cell with a formula and no value. With t="str", the value is the empty string.
_UNCACHED_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


class WorkbookTable(RowTable):
    """One worksheet, held in memory. A vertically merged cell is repeated in each of its rows."""

    def __init__(self, path: Path, options: ReadOptions, defaults: ReadOptions) -> None:
        """Load one worksheet as strings, locate its header, and warn of uncomputed formulas.

        `defaults` are the options with which an earlier table was read.
        """
        super().__init__(path.name, options, defaults)
        self.size_bytes = path.stat().st_size
        supports_merges = path.suffix.lower() != ".ods"
        try:
            with path.open("rb") as file:  # Unlike a path, this detects the format by content
                sheet = self._load_sheet(calamine.load_workbook(file), supports_merges)
        except calamine.CalamineError as error:
            raise InputError(f"{self.name} cannot be opened as a workbook: {error}") from None

        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        self._rows = [list(map(_format_cell, row)) for row in cells]
        merged_ranges = sheet.merged_cell_ranges if supports_merges else ()
        for (top, left), (bottom, _) in merged_ranges:
            for row in self._rows[top + 1 : bottom + 1]:
                row[left : left + 1] = self._rows[top][left : left + 1]
        self._locate_header(self._rows)

        formula_count = _count_uncached_formulas(path)
        if formula_count:
            self.warnings["formulas"] = (
                f"Formulas with no cached value are read as missing values: {formula_count:,} in "
                f"{self.name}. To compute them, open the workbook in a spreadsheet and save it."
            )

    def iter_tables(self, block_bytes: int) -> Iterator[pa.Table]:
        """Yield all rows below the header as one table of strings. `block_bytes` is ignored."""
        yield self._build_table(self._rows[self.header_row :], self.header_row + 1)

    def _load_sheet(
        self, workbook: calamine.CalamineWorkbook, load_merged_cells: bool
    ) -> calamine.CalamineSheet:
        """Load the sheet that the option `sheet` names, or else the only visible one with data.

        If several have data, use the sheet of an earlier table (`defaults`), or raise an
        InputError.
        """
        requested = self.options.sheet
        if requested and requested not in workbook.sheet_names:
            raise InputError(
                f"{self.name} has no sheet {requested!r}."
                f"{suggest_name(requested, workbook.sheet_names)} "
                f"Its sheets are {workbook.sheet_names}."
            )

        visible = calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=load_merged_cells)
            for name in ([requested] if requested else names or workbook.sheet_names)
        }
        candidates = [name for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1]
        if self.defaults.sheet in candidates:
            return sheets[self.defaults.sheet]

        longest = max(candidates or sheets, key=lambda name: sheets[name].height)
        if len(candidates) > 1:
            raise InputError(
                f"{self.name} has data on several sheets, {candidates}. Set `sheet` to one.",
                sheet=longest,
            )
        return sheets[longest]


def _format_cell(cell: object) -> str:
    """Convert a spreadsheet cell to a string. An error cell gives its code, such as #DIV/0!."""
    return cell.value if isinstance(cell, calamine.CellError) else format_value(cell)


def _count_uncached_formulas(path: Path) -> int:
    """Count the formulas in an .xlsx file that were never computed. calamine omits them."""
    if not zipfile.is_zipfile(path):
        return 0
    with zipfile.ZipFile(path) as archive:
        sheets = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
        return sum(len(_UNCACHED_FORMULA.findall(xml)) for xml in sheets if b"</f>" in xml)
