# Cron conformance cases, run by test_conformance.py.
#
# The expected times are worked out from docs/reference/schedules.md, a calendar and the time zone database.
# Never fill them in from Steadybeat's output. Clock changes are past ones, which new zone data will not move.
#
#   expr   the schedule
#   zone   default: UTC
#   after  default: 2024-01-01 00:00, a Monday in a leap year
#   next   the first slots strictly later than `after`; a final "none" says that there is no further slot
#
# A time without an offset is UTC, and a date alone is its midnight.

slots:
  lists, ranges and steps:
    - expr: "* * * * *"  # `after` itself is not included.
      next: [2024-01-01 00:01, 2024-01-01 00:02]
    - expr: "* * * * *"
      after: 2024-12-31 23:58:59.999999
      next: [2024-12-31 23:59, 2025-01-01 00:00]
    - expr: "47,3,3 6 * * *"  # Order and repetition do not matter.
      next: [2024-01-01 06:03, 2024-01-01 06:47, 2024-01-02 06:03]
    - expr: "58-59 22-23 * * *"
      next: [2024-01-01 22:58, 2024-01-01 22:59, 2024-01-01 23:58, 2024-01-01 23:59, 2024-01-02 22:58]
    - expr: "*/25 * * * *"  # A step starts again in each hour.
      next: [2024-01-01 00:25, 2024-01-01 00:50, 2024-01-01 01:00, 2024-01-01 01:25]
    - expr: "0 */7 * * *"
      next: [2024-01-01 07:00, 2024-01-01 14:00, 2024-01-01 21:00, 2024-01-02 00:00]
    - expr: "11-35/12 4 * * *"  # A step counts from the start of its range, and may reach the end.
      next: [2024-01-01 04:11, 2024-01-01 04:23, 2024-01-01 04:35, 2024-01-02 04:11]
    - expr: "41/9 4 * * *"  # A single value with a step runs to the end of the field.
      next: [2024-01-01 04:41, 2024-01-01 04:50, 2024-01-01 04:59, 2024-01-02 04:41]
    - expr: "0 1,5-6,12-20/8 * * *"
      next: [2024-01-01 01:00, 2024-01-01 05:00, 2024-01-01 06:00, 2024-01-01 12:00, 2024-01-01 20:00, 2024-01-02 01:00]
    - expr: "0 0 */15 * *"  # Days count from 1, so this is 1, 16 and 31.
      next: [2024-01-16, 2024-01-31, 2024-02-01, 2024-02-16, 2024-03-01]
    - expr: "0 0 1 */5 *"
      next: [2024-06-01, 2024-11-01, 2025-01-01]
    - expr: "05 007 * * *"
      next: [2024-01-01 07:05, 2024-01-02 07:05]

  ranges that wrap:
    - expr: "0 23-1 * * *"
      next: [2024-01-01 01:00, 2024-01-01 23:00, 2024-01-02 00:00, 2024-01-02 01:00]
    - expr: "0 21-4/3 * * *"  # The step carries on past midnight.
      next: [2024-01-01 03:00, 2024-01-01 21:00, 2024-01-02 00:00, 2024-01-02 03:00]
    - expr: "0 0 30-1 * *"
      next: [2024-01-30, 2024-01-31, 2024-02-01, 2024-03-01, 2024-03-30]
    - expr: "0 0 9 DEC-FEB *"
      next: [2024-01-09, 2024-02-09, 2024-12-09, 2025-01-09]
    - expr: "0 0 * * SAT-MON"
      next: [2024-01-06, 2024-01-07, 2024-01-08, 2024-01-13]
    - expr: "0 0 * * FRI-TUE/2"  # Sunday is both 0 and 7, but is stepped over once: Friday, Sunday, Tuesday.
      next: [2024-01-02, 2024-01-05, 2024-01-07, 2024-01-09]
    - expr: "0 0 0 ? * 7-2"
      next: [2024-01-06, 2024-01-07, 2024-01-08, 2024-01-13]

  names and weekday numbers:
    - expr: "0 0 * * 0"
      next: [2024-01-07, 2024-01-14]
    - expr: "0 0 * * 7"
      next: [2024-01-07, 2024-01-14]
    - expr: "0 0 * * 5-7"
      next: [2024-01-05, 2024-01-06, 2024-01-07, 2024-01-12]
    - expr: "0 0 * * */3"  # Sunday, Wednesday and Saturday.
      next: [2024-01-03, 2024-01-06, 2024-01-07, 2024-01-10]
    - expr: "0 0 * * sun,Tue,THU,sat"
      next: [2024-01-02, 2024-01-04, 2024-01-06, 2024-01-07, 2024-01-09]
    - expr: "0 0 * * MON-FRI/2"
      next: [2024-01-03, 2024-01-05, 2024-01-08]
    - expr: "0 0 2 jan,mar,may,jul,sep,nov *"
      next: [2024-01-02, 2024-03-02, 2024-05-02, 2024-07-02, 2024-09-02, 2024-11-02]
    - expr: "0 0 2 FEB,APR,JUN,AUG,OCT,DEC *"
      next: [2024-02-02, 2024-04-02, 2024-06-02, 2024-08-02, 2024-10-02, 2024-12-02]
    - expr: "  0  0 *   September Wednesday "
      next: [2024-09-04, 2024-09-11]

  macros:
    - expr: "@hourly"
      next: [2024-01-01 01:00, 2024-01-01 02:00]
    - expr: "@daily"
      next: [2024-01-02, 2024-01-03]
    - expr: "@MIDNIGHT"
      next: [2024-01-02, 2024-01-03]
    - expr: "@weekly"
      next: [2024-01-07, 2024-01-14]
    - expr: "@monthly"
      next: [2024-02-01, 2024-03-01]
    - expr: "@yearly"
      next: [2025-01-01, 2026-01-01]
    - expr: "@annually"
      next: [2025-01-01, 2026-01-01]

  the two day fields:
    - expr: "0 0 10 * THU"  # Either field may match.
      next: [2024-01-04, 2024-01-10, 2024-01-11, 2024-01-18]
    - expr: "0 0 4 * THU"  # A day that matches both fires once.
      next: [2024-01-04, 2024-01-11]
    - expr: "0 0 1-31 * THU"  # A full range is not a star.
      next: [2024-01-02, 2024-01-03, 2024-01-04]
    - expr: "0 0 10 MAR THU"  # The month applies to both.
      next: [2024-03-07, 2024-03-10, 2024-03-14]
    - expr: "0 0 30 FEB THU"
      next: [2024-02-01, 2024-02-08]
    - expr: "0 0 */2 * THU"  # One field starts with a star, so both must match: Thursdays with an odd date.
      next: [2024-01-11, 2024-01-25, 2024-02-01, 2024-02-15, 2024-02-29]
    - expr: "0 0 1-31/2 * THU"  # The same days without the star.
      next: [2024-01-03, 2024-01-04, 2024-01-05, 2024-01-07]
    - expr: "0 0 10 * */6"  # The 10th, if it is a Sunday or a Saturday.
      next: [2024-02-10, 2024-03-10, 2024-08-10, 2024-11-10]

  short months and leap days:
    - expr: "0 0 31 * *"
      next: [2024-01-31, 2024-03-31, 2024-05-31, 2024-07-31, 2024-08-31, 2024-10-31]
    - expr: "0 0 29 * *"
      after: 2025-01-01
      next: [2025-01-29, 2025-03-29]
    - expr: "0 0 29 2 *"
      next: [2024-02-29, 2028-02-29, 2032-02-29]
    - expr: "0 0 29 2 *"  # 2000 was a leap year.
      after: 1997-01-01
      next: [2000-02-29]
    - expr: "0 0 29 2 *"  # 2100 is not.
      after: 2095-01-01
      next: [2096-02-29, 2104-02-29]
    - expr: "celery 0 0 29 2 thu"  # Every 28 years, but 40 across 2100.
      next: [2024-02-29, 2052-02-29, 2080-02-29, 2120-02-29]
    - expr: "0 0 30 2 *"
      next: [none]
    - expr: "0 0 31 4,6,9,11 *"
      next: [none]

  Quartz:
    - expr: "*/25 * * * * ?"
      next: [2024-01-01 00:00:25, 2024-01-01 00:00:50, 2024-01-01 00:01:00]
    - expr: "7 8 9 10 11 ?"
      next: [2024-11-10 09:08:07, 2025-11-10 09:08:07]
    - expr: "58-59 59 23 * * ?"
      after: 2024-02-28 23:59:58
      next: [2024-02-28 23:59:59, 2024-02-29 23:59:58]
    - expr: "0 0 0 ? * 1"  # 1 is Sunday.
      next: [2024-01-07, 2024-01-14]
    - expr: "0 0 0 ? * 7"
      next: [2024-01-06, 2024-01-13]
    - expr: "0 0 0 ? * 3-5"
      next: [2024-01-02, 2024-01-03, 2024-01-04, 2024-01-09]
    - expr: "0 0 0 ? * 2/4"  # Monday and Friday.
      next: [2024-01-05, 2024-01-08, 2024-01-12]
    - expr: "0 0 0 12/9 * ?"
      next: [2024-01-12, 2024-01-21, 2024-01-30, 2024-02-12]
    - expr: "15 0 6 * * WED"  # Six fields without "?" also start with seconds.
      next: [2024-01-03 06:00:15, 2024-01-10 06:00:15]
    - expr: "0 0 0 5 5 ? *"
      next: [2024-05-05, 2025-05-05]
    - expr: "0 0 0 5 5 ? 2026,2031-2032"
      next: [2026-05-05, 2031-05-05, 2032-05-05, none]
    - expr: "0 0 0 5 5 ? 2021-2033/6"
      next: [2027-05-05, 2033-05-05, none]
    - expr: "0 0 0 29 2 ? 2025-2027"
      next: [none]
    - expr: "0 0 0 5 5 ? 2023"
      next: [none]
    - expr: "59 59 23 31 12 ? 2199"
      next: [2199-12-31 23:59:59, none]

  "L, W and #":
    - expr: "0 0 0 L * ?"
      next: [2024-01-31, 2024-02-29, 2024-03-31, 2024-04-30]
    - expr: "0 0 L 2 *"
      next: [2024-02-29, 2025-02-28]
    - expr: "0 0 14,L * *"
      next: [2024-01-14, 2024-01-31, 2024-02-14, 2024-02-29]
    - expr: "0 0 0 L-4 * ?"
      next: [2024-01-27, 2024-02-25, 2024-03-27, 2024-04-26]
    - expr: "0 0 0 L-30 * ?"  # Only in months of 31 days.
      next: [2024-03-01, 2024-05-01, 2024-07-01, 2024-08-01]
    - expr: "0 0 0 10W * ?"  # The 10th is a Wednesday, a Saturday and a Sunday.
      next: [2024-01-10, 2024-02-09, 2024-03-11]
    - expr: "0 0 0 1W 6,9 ?"  # Saturday the 1st moves to Monday, to stay in June.
      next: [2024-06-03, 2024-09-02]
    - expr: "0 0 0 30W 6 ?"  # Sunday the 30th moves to Friday, to stay in June.
      next: [2024-06-28, 2025-06-30]
    - expr: "0 0 31W * *"  # A month without the day has no slot.
      next: [2024-01-31, 2024-03-29, 2024-05-31, 2024-07-31, 2024-08-30, 2024-10-31, 2024-12-31]
    - expr: "0 0 0 LW 2,3,8 ?"  # The month ends on a Thursday, a Sunday and a Saturday.
      next: [2024-02-29, 2024-03-29, 2024-08-30]
    - expr: "0 0 0 L-4W 1-3 ?"
      next: [2024-01-26, 2024-02-26, 2024-03-27]
    - expr: "0 0 0 ? * 4L"  # Wednesday, in Quartz's numbers.
      next: [2024-01-31, 2024-02-28, 2024-03-27, 2024-04-24]
    - expr: "0 0 * * 4L"  # Thursday, in Unix numbers.
      next: [2024-01-25, 2024-02-29, 2024-03-28]
    - expr: "0 0 * * SUNL"
      next: [2024-01-28, 2024-02-25, 2024-03-31]
    - expr: "0 0 0 ? * L"  # Alone, L is Saturday.
      next: [2024-01-06, 2024-01-13]
    - expr: "0 0 0 ? * 1#1"
      next: [2024-01-07, 2024-02-04, 2024-03-03]
    - expr: "0 0 * * 1#2"
      next: [2024-01-08, 2024-02-12, 2024-03-11]
    - expr: "0 0 * * 7#3"
      next: [2024-01-21, 2024-02-18]
    - expr: "0 0 0 ? * THU#5"  # A month with four Thursdays has no slot.
      next: [2024-02-29, 2024-05-30, 2024-08-29, 2024-10-31]
    - expr: "0 0 * * TUE#1,FRI#4"
      next: [2024-01-02, 2024-01-26, 2024-02-06, 2024-02-23]
    - expr: "0 0 L * WED#2"  # Either field may match here too.
      next: [2024-01-10, 2024-01-31, 2024-02-14, 2024-02-29]

  Celery:
    - expr: "celery 0 0 13 * fri"  # Both day fields must match.
      next: [2024-09-13, 2024-12-13, 2025-06-13]
    - expr: "celery 45 6 8-14 * tue"
      next: [2024-01-09 06:45, 2024-02-13 06:45, 2024-03-12 06:45]
    - expr: "celery 0 0 * * 0"
      next: [2024-01-07, 2024-01-14]
    - expr: "celery 0 0 * * sat-mon"
      next: [2024-01-06, 2024-01-07, 2024-01-08, 2024-01-13]
    - expr: "celery 10-50/20 */13 * * *"
      next: [2024-01-01 00:10, 2024-01-01 00:30, 2024-01-01 00:50, 2024-01-01 13:10]
    - expr: "celery 0 0 */20 */6 *"
      next: [2024-01-21, 2024-07-01, 2024-07-21, 2025-01-01]

  zones without a clock change:
    - expr: "0 * * * *"
      zone: Asia/Kathmandu
      next: [2024-01-01 06:00+05:45, 2024-01-01 07:00+05:45]
    - expr: "0 9 * * MON"  # Monday morning is over there.
      zone: Pacific/Kiritimati
      next: [2024-01-08 09:00+14:00]
    - expr: "0 20 L * *"  # It is still December there.
      zone: Pacific/Honolulu
      next: [2023-12-31 20:00-10:00, 2024-01-31 20:00-10:00]

  the clock goes forward:
    # Berlin goes from 02:00 to 03:00.
    - expr: "20 2 * * *"  # A fixed time in the gap runs right after the gap.
      zone: Europe/Berlin
      after: 2024-03-30 00:00+01:00
      next: [2024-03-30 02:20+01:00, 2024-03-31 03:00+02:00, 2024-04-01 02:20+02:00]
    - expr: "0,20,40 2 * * *"  # Several run once.
      zone: Europe/Berlin
      after: 2024-03-31 00:00+01:00
      next: [2024-03-31 03:00+02:00, 2024-04-01 02:00+02:00]
    - expr: "0 1-4 * * *"  # 02:00 and 03:00 are one slot.
      zone: Europe/Berlin
      after: 2024-03-31 00:00+01:00
      next: [2024-03-31 01:00+01:00, 2024-03-31 03:00+02:00, 2024-03-31 04:00+02:00]
    - expr: "20 1,3 * * *"  # Nothing is in the gap, so nothing is made up.
      zone: Europe/Berlin
      after: 2024-03-31 00:00+01:00
      next: [2024-03-31 01:20+01:00, 2024-03-31 03:20+02:00]
    - expr: "20 2 * * MON"
      zone: Europe/Berlin
      after: 2024-03-31 00:00+01:00
      next: [2024-04-01 02:20+02:00]
    - expr: "20 * * * *"  # With a star in the hour, the gap has no slots.
      zone: Europe/Berlin
      after: 2024-03-31 01:00+01:00
      next: [2024-03-31 01:20+01:00, 2024-03-31 03:20+02:00]
    - expr: "*/20 2 * * *"  # Nor has it with a star in the minute.
      zone: Europe/Berlin
      after: 2024-03-31 00:00+01:00
      next: [2024-04-01 02:00+02:00]
    - expr: "20 2 * * *"
      zone: Europe/Berlin
      after: 2024-03-31 01:59:59+01:00
      next: [2024-03-31 03:00+02:00]
    - expr: "20 2 * * *"  # The slot at the end of the gap is not given twice.
      zone: Europe/Berlin
      after: 2024-03-31 03:00+02:00
      next: [2024-04-01 02:20+02:00]
    # New York and St John's go from 02:00 to 03:00.
    - expr: "45 10 2 ? * SUN#2"
      zone: America/New_York
      after: 2024-03-01 00:00-05:00
      next: [2024-03-10 03:00-04:00, 2024-04-14 02:10:45-04:00]
    - expr: "celery 59 2 * * *"
      zone: America/St_Johns
      after: 2024-03-10 00:00-03:30
      next: [2024-03-10 03:00-02:30, 2024-03-11 02:59-02:30]
    # Santiago goes from 00:00 to 01:00.
    - expr: "@daily"
      zone: America/Santiago
      after: 2024-09-07 12:00-04:00
      next: [2024-09-08 01:00-03:00, 2024-09-09 00:00-03:00]
    # Lord Howe Island goes from 02:00 to 02:30.
    - expr: "10,40 2 * * *"
      zone: Australia/Lord_Howe
      after: 2024-10-06 00:00+10:30
      next: [2024-10-06 02:30+11:00, 2024-10-06 02:40+11:00, 2024-10-07 02:10+11:00]
    - expr: "@hourly"
      zone: Australia/Lord_Howe
      after: 2024-10-06 00:30+10:30
      next: [2024-10-06 01:00+10:30, 2024-10-06 03:00+11:00]
    - expr: "*/20 * * * *"
      zone: Australia/Lord_Howe
      after: 2024-10-06 01:30+10:30
      next: [2024-10-06 01:40+10:30, 2024-10-06 02:40+11:00, 2024-10-06 03:00+11:00]
    # The Chatham Islands go from 02:45 to 03:45.
    - expr: "0 3 * * *"
      zone: Pacific/Chatham
      after: 2024-09-29 00:00+12:45
      next: [2024-09-29 03:45+13:45, 2024-09-30 03:00+13:45]
    # Troll station goes from 01:00 to 03:00.
    - expr: "30 1,2 * * *"
      zone: Antarctica/Troll
      after: 2024-03-31 00:00+00:00
      next: [2024-03-31 03:00+02:00, 2024-04-01 01:30+02:00]
    # Samoa left out 30 December 2011.
    - expr: "0 15 * * *"
      zone: Pacific/Apia
      after: 2011-12-29 00:00-10:00
      next: [2011-12-29 15:00-10:00, 2011-12-31 00:00+14:00, 2011-12-31 15:00+14:00]

  the clock goes back:
    # Berlin goes from 03:00 to 02:00.
    - expr: "20 2 * * *"  # A fixed time runs in the first pass only.
      zone: Europe/Berlin
      after: 2024-10-27 00:00+02:00
      next: [2024-10-27 02:20+02:00, 2024-10-28 02:20+01:00]
    - expr: "20 2 * * *"  # Also when asked during the second pass.
      zone: Europe/Berlin
      after: 2024-10-27 02:05+01:00
      next: [2024-10-28 02:20+01:00]
    - expr: "0 2,3 * * *"
      zone: Europe/Berlin
      after: 2024-10-27 00:00+02:00
      next: [2024-10-27 02:00+02:00, 2024-10-27 03:00+01:00]
    - expr: "20 * * * *"  # A star in the hour runs in both passes.
      zone: Europe/Berlin
      after: 2024-10-27 02:00+02:00
      next: [2024-10-27 02:20+02:00, 2024-10-27 02:20+01:00, 2024-10-27 03:20+01:00]
    - expr: "*/40 2 * * *"  # So does a star in the minute.
      zone: Europe/Berlin
      after: 2024-10-27 02:30+02:00
      next: [2024-10-27 02:40+02:00, 2024-10-27 02:00+01:00, 2024-10-27 02:40+01:00, 2024-10-28 02:00+01:00]
    - expr: "0 20 0/1 * * ?"  # 0/1 is a list of fixed times.
      zone: Europe/Berlin
      after: 2024-10-27 02:00+02:00
      next: [2024-10-27 02:20+02:00, 2024-10-27 03:20+01:00]
    - expr: "*/30 20 2 * * ?"  # A star in the seconds leaves the time fixed.
      zone: Europe/Berlin
      after: 2024-10-27 02:00+02:00
      next: [2024-10-27 02:20:00+02:00, 2024-10-27 02:20:30+02:00, 2024-10-28 02:20+01:00]
    - expr: "0 */40 2 27 10 ? 2024"  # The schedule's last times are repeated too.
      zone: Europe/Berlin
      after: 2024-10-27 02:45+02:00
      next: [2024-10-27 02:00+01:00, 2024-10-27 02:40+01:00, none]
    # New York and Dublin go from 02:00 to 01:00. The zone data gives Dublin a negative saving in winter.
    - expr: "celery 59 1 * * sun"
      zone: America/New_York
      after: 2024-11-03 00:00-04:00
      next: [2024-11-03 01:59-04:00, 2024-11-10 01:59-05:00]
    - expr: "10 1 * * *"
      zone: Europe/Dublin
      after: 2024-10-27 00:00+01:00
      next: [2024-10-27 01:10+01:00, 2024-10-28 01:10+00:00]
    # Adelaide goes from 03:00 to 02:00.
    - expr: "0 */2 * * *"
      zone: Australia/Adelaide
      after: 2024-04-07 01:00+10:30
      next: [2024-04-07 02:00+10:30, 2024-04-07 02:00+09:30, 2024-04-07 04:00+09:30]
    # Havana goes from 01:00 to 00:00, and Santiago from 00:00 to 23:00 of the day before.
    - expr: "@daily"
      zone: America/Havana
      after: 2024-11-02 12:00-04:00
      next: [2024-11-03 00:00-04:00, 2024-11-04 00:00-05:00]
    - expr: "30 * * * SAT"
      zone: America/Santiago
      after: 2024-04-06 23:00-03:00
      next: [2024-04-06 23:30-03:00, 2024-04-06 23:30-04:00, 2024-04-13 00:30-04:00]
    # Lord Howe Island goes from 02:00 to 01:30, and Caracas went from 03:00 to 02:30.
    - expr: "45 1,2 * * *"
      zone: Australia/Lord_Howe
      after: 2024-04-07 00:00+11:00
      next: [2024-04-07 01:45+11:00, 2024-04-07 02:45+10:30]
    - expr: "0 2 * * *"  # Half an hour after the change, and outside the repeated time.
      zone: Australia/Lord_Howe
      after: 2024-04-07 00:00+11:00
      next: [2024-04-07 02:00+10:30, 2024-04-08 02:00+10:30]
    - expr: "*/20 * * * *"
      zone: Australia/Lord_Howe
      after: 2024-04-07 01:30+11:00
      next: [2024-04-07 01:40+11:00, 2024-04-07 01:40+10:30, 2024-04-07 02:00+10:30]
    - expr: "40 * * * *"
      zone: America/Caracas
      after: 2007-12-09 02:00-04:00
      next: [2007-12-09 02:40-04:00, 2007-12-09 02:40-04:30, 2007-12-09 03:40-04:30]
    # Troll station goes from 03:00 to 01:00.
    - expr: "30 1-3 * * *"
      zone: Antarctica/Troll
      after: 2024-10-27 00:00+02:00
      next: [2024-10-27 01:30+02:00, 2024-10-27 02:30+02:00, 2024-10-27 03:30+00:00]

# Expressions that must be refused, under the words that the message must contain.
refused:
  empty: ["", "   ", "5,,6 4 * * *", "5 4, * * *"]
  5 fields: ["5 4 3", "5 4 3 2", "6 5 4 3 2 ? 2030 1", "celery 5 4 3 2", "celery 6 5 4 3 2 1"]
  macro: ["@fortnightly", "@reboot"]
  second: ["60 5 4 3 2 ?", "? 5 4 3 2 ?"]
  minute:
    ["60 4 * * *", "-5 4 * * *", "5- 4 * * *", "*/0 4 * * *",
     "*/ 4 * * *", "5.5 4 * * *", "L 4 * * *", "celery 60 4 * * *"]
  hour: ["5 24 * * *", "5 20-24 * * *", "5 1-2-3 * * *", "5 */2/2 * * *", "5 MON * * *", "6 5 24 * * ?"]
  day of month:
    ["5 4 0 * *", "5 4 32 * *", "5 4 W * *", "5 4 0W * *", "5 4 32W * *",
     "5 4 3-9W * *", "5 4 3#2 * *", "6 5 4 L-31 * ?", "celery 5 4 L * *", "celery 5 4 9W * *"]
  month: ["5 4 3 0 *", "5 4 3 13 *", "5 4 3 SUN *", "5 4 3 L *"]
  day of week:
    ["5 4 * * 8", "5 4 * * MAY", "5 4 * * 2W", "5 4 * * TUE#0", "5 4 * * TUE#6",
     "5 4 * * TUE#", "6 5 4 ? * 0", "6 5 4 ? * 8", "celery 5 4 * * 7", "celery 5 4 * * 2#1"]
  ambiguous: ["6 5 4 * * 2", "6 5 4 * * MON-5"]
  day of month and day of week: ["6 5 4 3 * TUE", "6 5 4 3 * 2 2030", "6 5 4 ? * ?"]
  year: ["6 5 4 3 2 ? 1969", "6 5 4 3 2 ? 2200", "6 5 4 3 2 ? 2031-2030", "5 4 3 2 * 2030"]
