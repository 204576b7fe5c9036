"""Fine-tunes a bundle on moderators' labels. It needs only the bundle, not its training corpora."""
