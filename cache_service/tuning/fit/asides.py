"""What people add to a question without changing it: greetings, fillers and their own details.

Most additions in the labelled data are traps, such as a further condition. Without these examples
the judge learns that any addition is one.
"""

from functools import cache
from random import Random

from faker import Faker

from cache_service.matching.lexicon import HAN

_ENGLISH = (
    "Hi, I'm {name}. _|Hello, my name is {name}. _|{name} here, _|_ Thanks, {name}|_ - {name}|"
    "This is {name}. _ Thank you!|My email is {email}. _|_ My email is {email}|_ ({email})|"
    "_ You can reach me at {email}|My number is {phone}. _|_ call me on {phone}|"
    "I'm {name}, {email}. _|_ Please reply to {email}.|um _|so _|hey _|ok so, _|quick question: _|"
    "Sorry if this is obvious, but _|_ pls|_ thx|_ please|_ lol|_ again?|_ anyone know|"
    "Good morning! _|I looked everywhere and can't find it. _|_ Just wondering.|remind me, _|"
    "First time here. _|_ It's urgent.|_ Any help is appreciated."
)
_CHINESE = (
    "你好，我是{name}，请问_|我叫{name}，_|您好，我是{name}。_|_ 谢谢，{name}|我的邮箱是{email}，_|"
    "_ 我邮箱{email}|我手机号{phone}，_|_ 联系电话{phone}|我是{name}，电话{phone}，想问_|额 _|"
    "呃，_|那个 _|嗯 就是 _|想问下_|在吗 _|亲 _|打扰一下，_|不好意思问一句 _|对了，_|话说_|"
    "_来着|_啊|_呀|_哈|_ 谢谢啦|_ 急|_ 在线等|_ 麻烦了|_ 有人知道吗|找了半天没找到，_|"
    "第一次用，_|哎 _来着|那啥 _啊"
)


@cache
def _faker(locale: str) -> Faker:
    return Faker(locale)


def with_aside(text: str, random: Random) -> str:
    is_chinese = bool(HAN.search(text))
    frames = _CHINESE if is_chinese else _ENGLISH
    faker = _faker("zh_CN" if is_chinese else "en_US")
    faker.seed_instance(random.random())
    before, after = random.choice(frames.split("|")).split("_")
    name = faker.name() if is_chinese or random.random() < 0.5 else faker.first_name()
    details = {"name": name, "email": faker.email(), "phone": faker.phone_number()}
    if is_chinese and after:
        text = text.rstrip("?？。")
    return before.format(**details) + text + after.format(**details)
