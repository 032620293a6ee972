"""The words that make the concept "positive adjective", unless imdb.words names others."""

POSITIVE = """
admirable amazing awesome beautiful best brilliant captivating charming clever compelling
delightful enjoyable entertaining excellent exceptional exquisite fabulous fantastic fascinating
fine flawless glorious good gorgeous great hilarious impressive lovely magnificent marvellous
marvelous masterful memorable nice outstanding perfect pleasant powerful refreshing remarkable
splendid stunning superb sweet talented terrific touching witty wonderful
"""
