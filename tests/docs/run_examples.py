"""Runs each file that it is given as an example, in a process of its own that knows the shop's names."""

import ast
import asyncio
import os
import sys
import traceback
from pathlib import Path

import shop

from beatqueue import PayloadError


def run(path):
    source = path.read_text()
    code = compile(source, str(path), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    shown_error = source.partition("# PayloadError: ")[2].strip()
    names = vars(shop) | {"__name__": "example"}
    try:
        if awaitable := eval(code, names):
            asyncio.run(awaitable)
    except PayloadError as error:
        assert shown_error and str(error).replace("example.", "shop.").startswith(shown_error)
    else:
        assert not shown_error


shop.Base.metadata.create_all(shop.engine)
shop.engine.dispose()
failures = 0
for name in sys.argv[1:]:
    if not os.fork():
        try:
            run(Path(name))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    failures += os.wait()[1] != 0
sys.exit(failures)
