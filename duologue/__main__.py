import sys

from duologue.cluster.submission_code import is_submitted
from duologue.errors import InputError
from duologue.jobs.submit.submitted import check_submitted

if is_submitted():
    try:
        check_submitted(sys.argv[1:])
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

from duologue.jobs.cli import main

main()
