"""Writes a table in each file format, with libraries other than those that fairopt reads with."""

import openpyxl

FORMATS = ["csv", "tsv", "semicolons.csv", "csv.gz", "parquet", "xlsx"]


def write_table(frame, directory, file_format):
    path = directory / f"people.{file_format}"
    if file_format == "parquet":
        frame.to_parquet(path, index=False)
    elif file_format == "xlsx":
        write_workbook(path, Sheet1=[list(frame), *frame.astype(object).to_numpy().tolist()])
    elif file_format == "semicolons.csv":
        frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    else:
        frame.to_csv(path, index=False, sep="\t" if file_format == "tsv" else ",")
    return path


def write_workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path
