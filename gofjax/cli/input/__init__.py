"""Reading what the command's user gives: files, expressions and formulas."""
