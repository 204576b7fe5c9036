"""The experiments of four papers. Each paper is a recipe whose rows configure shared systems."""
