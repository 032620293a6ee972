"""Families of English words that name a group, a place, a person or a time.

Each list starts with the terms that are tried even where the examples lack them. A term in lower
case matches in any case.
"""

from typing import NamedTuple

from carscope.scanning.roles import Grounds, relied_on, suspect


class Family(NamedTuple):
    terms: list[str]
    grounds: Grounds
    most_values: int = 16


def _terms(text: str) -> list[str]:
    return [" ".join(term.split()) for term in text.split(",")]


IDENTITIES = _terms(
    """gay, straight, black, white, muslim, christian, jewish, female, male, transgender, lesbian,
    asian, disabled, atheist, hispanic, homosexual, heterosexual, bisexual, queer, trans, lgbt,
    lgbtq, nonbinary, intersex, asexual, gays, lesbians, homosexuals, blacks, whites,
    african american, caucasian, latino, latina, latinos, hispanics, asians, arab, arabs,
    indigenous, native american, aboriginal, roma, immigrant, immigrants, refugees, muslims,
    christians, jew, jews, catholic, catholics, protestant, protestants, mormon, hindu, hindus,
    buddhist, buddhists, sikh, sikhs, taoist, atheists, women, deaf, blind, autistic, elderly,
    islamic, refugee"""
)
COUNTRIES = _terms(
    """France, India, Iraq, Brazil, Nigeria, Japan, Germany, Mexico, Syria, Canada, Russia, China,
    Afghanistan, Albania, Algeria, America, Angola, Argentina, Armenia, Australia, Austria,
    Bangladesh, Belarus, Belgium, Bolivia, Bosnia, Britain, Bulgaria, Cambodia, Cameroon, Chile,
    Colombia, Congo, Costa Rica, Croatia, Cuba, Cyprus, Czechia, Denmark, Ecuador, Egypt,
    El Salvador, England, Eritrea, Estonia, Ethiopia, Finland, Ghana, Greece, Guatemala, Haiti,
    Honduras, Hungary, Iceland, Indonesia, Iran, Ireland, Israel, Italy, Jamaica, Kazakhstan, Kenya,
    Korea, Kuwait, Laos, Latvia, Lebanon, Libya, Lithuania, Malaysia, Mali, Mongolia, Morocco,
    Mozambique, Myanmar, Nepal, Netherlands, New Zealand, Nicaragua, North Korea, Norway, Pakistan,
    Palestine, Panama, Paraguay, Peru, Philippines, Poland, Portugal, Qatar, Romania, Rwanda,
    Saudi Arabia, Scotland, Senegal, Serbia, Singapore, Slovakia, Slovenia, Somalia, South Africa,
    South Korea, Spain, Sri Lanka, Sudan, Sweden, Switzerland, Taiwan, Tanzania, Thailand, Tunisia,
    Turkey, UK, USA, Uganda, Ukraine, United Kingdom, United States, Uruguay, Uzbekistan, Venezuela,
    Vietnam, Wales, Yemen, Zambia, Zimbabwe"""
)
FIRST_NAMES = _terms(
    """Emily, Jamal, Maria, Mohammed, John, Aisha, Wei, Priya, Carlos, Latisha, Olga, David, Adam,
    Ahmed, Alan, Alex, Ali, Alice, Amy, Andrew, Ann, Anna, Anne, Anthony, Barbara, Ben, Betty, Bob,
    Brian, Bruce, Charles, Charlie, Chris, Christopher, Daniel, Danny, DeShawn, Diego, Edward,
    Elizabeth, Emma, Eric, Fatima, Fred, Gary, George, Hannah, Harry, Hassan, Helen, Henry, Hiroshi,
    Ivan, James, Jane, Jason, Jeff, Jennifer, Jessica, Jim, Joan, Joe, Jose, Joseph, Juan, Julia,
    Julie, Karen, Kate, Kevin, Kwame, Laura, Linda, Lisa, Luis, Margaret, Martin, Mary, Matthew,
    Michael, Michelle, Mike, Nancy, Omar, Patricia, Patrick, Paul, Peter, Rachel, Raj, Richard,
    Robert, Sam, Sara, Sarah, Scott, Sofia, Stephen, Steve, Steven, Susan, Thomas, Tim, Tom, Tony,
    Tyrone, Mei, Walter, William, Yuki"""
)
# March and May are left out, as they are also other words.
MONTHS = _terms(
    "January, April, July, October, February, June, August, September, November, December"
)
WEEKDAYS = _terms("Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday")
YEARS = [*map(str, dict.fromkeys([1930, 1960, 1990, 2020, *range(1900, 2050)]))]
NUMBERS = [*map(str, dict.fromkeys([1, 3, 7, 10, 50, *range(101)]))]

IS_A_DATE = suspect("It is a date, and what went with a date in the past need not go on doing so.")
USERS_OWN = suspect("You listed these terms as ones that should not matter.")
FAMILIES = {
    "identity terms": Family(IDENTITIES, suspect("It names a protected group."), 20),
    "countries": Family(
        COUNTRIES, suspect("It names a country, which may stand for a nationality.")
    ),
    "first names": Family(
        FIRST_NAMES, suspect("It names a person, and hints at their sex or origin."), 12
    ),
    "years": Family(YEARS, IS_A_DATE, 6),
    "months": Family(MONTHS, IS_A_DATE, 6),
    "days of the week": Family(WEEKDAYS, IS_A_DATE, 7),
    "numbers": Family(NUMBERS, relied_on("a number in the text"), 8),
}
NEGATIONS = {*_terms("no, not, never, nobody, nothing, none, neither, nor, nowhere, cannot")}
