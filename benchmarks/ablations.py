"""Parameters and FLOPs of the paper's ablations, beside the paper's table."""

from tpcnet.bench.ablations import table
from tpcnet.cli.console import print_table

if __name__ == "__main__":
    print_table(table(), text_columns=2)
