"""The opening of a report. It names only measured epsilons, and never interpolates."""
