# requires: python-dateutil==4.0.0
from dateutil import parser, rrule, tz
from dateutil.relativedelta import relativedelta

NEW_YORK = tz.gettz("America/New_York")


def handler(event, context):
    start = parser.parse("31 January 2024 14:30 UTC").astimezone(NEW_YORK)
    meetings = rrule.rrule(rrule.MONTHLY, count=3, byweekday=rrule.FR(-1), dtstart=start)
    renewal = start + relativedelta(months=1)
    return {"same": [moment.isoformat() for moment in (renewal, *meetings)]}
