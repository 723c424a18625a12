"""The learner: experience goes from a source into replay, and from there to the agent."""
