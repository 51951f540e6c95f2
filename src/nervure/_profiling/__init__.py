"""Plans, profiles and the limit on scratch memory."""

from nervure._profiling._plan import Plan, plan
from nervure._profiling._profile import Profile, profile
from nervure._profiling._scope import memory_limit

__all__ = ["Plan", "Profile", "memory_limit", "plan", "profile"]
