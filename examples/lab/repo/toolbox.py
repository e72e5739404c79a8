"""Small functions, each with a bug. The lab's cases are their bug reports."""


def mean(numbers):
    """
    >>> mean([1, 2])
    1.5
    """
    return sum(numbers) // len(numbers)


def median(numbers):
    """
    >>> median([3, 1, 2]), median([1, 2, 3, 4])
    (2, 2.5)
    """
    return numbers[len(numbers) // 2]


def clamp(value, low, high):
    """
    >>> clamp(12, 0, 10)
    10
    """
    return max(value, low)


def is_leap(year):
    """
    >>> is_leap(1900), is_leap(2000)
    (False, True)
    """
    return year % 4 == 0


def initials(name):
    """
    >>> initials("grace  hopper")
    'GH'
    """
    return "".join(word[0] for word in name.split(" "))


def chunks(items, size):
    """
    >>> chunks([1, 2, 3], 2)
    [[1, 2], [3]]
    """
    return [items[at : at + size] for at in range(0, len(items) - 1, size)]


def escape(text):
    """
    >>> escape("<b>")
    '&lt;b&gt;'
    """
    return text


def unique(items):
    """
    >>> unique([3, 1, 3])
    [3, 1]
    """
    return items
