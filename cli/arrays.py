"""Arrays on the command line: `.npz` and `.npy` files, which are never unpickled."""

from fxdsl.cli.command import Parser


def add_input_options(parser: Parser) -> None:
    parser.add_argument(
        "-i",
        "--inputs",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="the model's inputs, in order: one .npz file, or a .npy file for each",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the inputs, when none are given")
