"""The bound under which a kernel's fast form is right. An export's run.py has this file too."""

# Far above the numbers of any model, and low enough that sums of products of three such numbers cannot overflow.
MODERATE = 2.0**24
