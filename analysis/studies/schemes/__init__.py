"""Key agreement, encryption and signatures between two parties."""
