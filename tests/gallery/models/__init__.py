"""Models as their users would write them, one module for each kind of work.

They were written without a look at what the library supports, and must not be changed to suit it.
Each module's EXAMPLES maps a record type to some realistic records.
"""
