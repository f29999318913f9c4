"""Each module here is the command or group of the same name, and calls it `command`.

A module is imported only when its command is used. One whose name starts with `_` is not a command.
"""
