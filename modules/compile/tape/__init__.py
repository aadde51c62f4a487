"""The CPU's engine: one eager step is recorded on a tape, which a generic C++ library replays."""
