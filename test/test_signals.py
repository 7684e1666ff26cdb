import signal

import pytest

from robonav_adv.signals import SIGNALS, defer_signals, install_interrupt_handlers


@pytest.fixture(autouse=True)
def _restore_handlers():
    handlers = [signal.getsignal(number) for number in SIGNALS]
    yield
    for number, handler in zip(SIGNALS, handlers, strict=True):
        signal.signal(number, handler)


@pytest.mark.parametrize("number", SIGNALS)
def test_deferred_signal_is_raised_after_block(number):
    install_interrupt_handlers()
    is_block_complete = False
    with pytest.raises(KeyboardInterrupt), defer_signals():
        signal.raise_signal(number)
        is_block_complete = True
    assert is_block_complete


def test_second_signal_is_ignored_during_cleanup():
    install_interrupt_handlers()
    interrupt_count = 0
    for number in SIGNALS:
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            interrupt_count += 1
    assert interrupt_count == 1
